"""The pages as Chromium lays them out on a phone's screen."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from detect.cli import main
from tests.cli.test_report import NASTY, make_run
from tests.data.writers import SPLITS, dataset
from tests.inference.checkpoints import lively_checkpoint

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not on the PATH")

# A frame, since a window cannot be this narrow. The page's own policy still rules out scripts inside it.
MEASURE = """<iframe width="390" height="800" style="border:0"></iframe><pre></pre><script>
const frame = document.querySelector("iframe");
frame.onload = () => {
  const page = frame.contentDocument, found = {width: page.documentElement.scrollWidth};
  for (const part of [".figures dd", ".gallery svg", ".by-class svg"])
    found[part] = [...page.querySelectorAll(part)].map(each => each.getBoundingClientRect().toJSON());
  document.querySelector("pre").textContent = JSON.stringify(found);
};
frame.srcdoc = PAGE;
</script>"""


def layout(page):
    holder = Path("holder.html").absolute()
    holder.write_text(MEASURE.replace("PAGE", json.dumps(Path(page).read_text("utf-8")).replace("<", "\\u003c")))
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", f"--user-data-dir={holder.with_name('profile')}", "--dump-dom"]
    flags += [f"--disable-{name}" for name in quiet] + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run([BROWSER, *flags, holder.as_uri()], capture_output=True, text=True, timeout=120, check=True)
    return json.loads(re.search("<pre>(.*?)</pre>", shown.stdout)[1])


def test_the_report_fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["report", str(make_run("run", classes=(NASTY, "dog")))]) == 0
    found = layout("run/report.html")
    assert found["width"] <= 390 and len(found[".figures dd"]) == 9
    assert all(box["right"] <= 390 and box["bottom"] <= 800 for box in found[".figures dd"])
    assert min(box["width"] for box in found[".by-class svg"]) > 300
    assert min(box["height"] for box in found[".gallery svg"]) > 150


def test_the_audit_fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset(Path("photos"), "voc", SPLITS | {"test": {"long_name_" * 9: [("dog", 7, 8, 47, 48)] * 2}})
    lively_checkpoint(Path("best.pt"), classes=["dog", "cat"])
    assert main(["audit", "--checkpoint", "best.pt", "data.root=photos", "device=cpu"]) == 0
    found = layout("runs/audit/audit.html")
    assert found["width"] <= 390 and min(box["height"] for box in found[".gallery svg"]) > 150
