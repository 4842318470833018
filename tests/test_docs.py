"""The manual says what the code does."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tools.config_reference import PAGE, reference

PROJECT = Path(__file__).parents[1]
PAGES = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]


def test_the_config_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run tools/config_reference.py"


def test_the_examples_of_extending_run(tiny, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    Path("my_photos").symlink_to(shapes)
    logged = []
    monkeypatch.setitem(sys.modules, "mlflow", SimpleNamespace(log_metrics=lambda row, step: logged.append(step)))
    first, *others = re.findall(r"```python\n(.*?)```", (PROJECT / "docs/extending.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(first, names)
    names["keys"] |= {**tiny, "train.epochs": 1}
    for example in others:
        exec(example, names)
    assert logged == [6] and len(list(Path("runs").iterdir())) == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
