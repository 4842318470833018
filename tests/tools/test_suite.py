import json
import shutil

from tools.bench.suite import main


def test_it_keeps_finished_runs_and_never_mixes_settings(tiny, shapes, tmp_path, capsys):
    for name in ("first", "second"):
        shutil.copytree(shapes, tmp_path / "sets" / name)
    keys = [f"{key}={value}" for key, value in (tiny | {"train.epochs": 1}).items() if key != "data.root"]
    out = tmp_path / "out"
    words = [str(tmp_path / "sets"), "--out", str(out), *keys]
    assert main([*words, "--only", "first"]) == 0
    saved = (out / "first/seed_0/last.pt").stat().st_mtime_ns
    assert main(words) == 0
    assert (out / "first/seed_0/last.pt").stat().st_mtime_ns == saved
    rows = [line.split(" | ") for line in (out / "table.md").read_text(encoding="utf-8").splitlines()[2:]]
    assert [row[0] for row in rows] == ["| first", "| second"]
    assert rows[1][5] == f"{100 * json.loads((out / 'second/seed_0/results.json').read_text())['ap50']:.1f}"
    assert main([*words, "train.lr=1"]) == 2
    assert "other settings" in capsys.readouterr().err
    assert main([*words, "--cfg", "edge.yaml"]) == 2
    assert "other settings" in capsys.readouterr().err
