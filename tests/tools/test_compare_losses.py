import json

from tools.compare_losses import main


def test_it_goes_on_where_it_stopped_and_never_mixes_settings(tiny, tmp_path, capsys):
    words = [
        "--out",
        str(tmp_path),
        "--seeds",
        "2",
        *(f"{key}={value}" for key, value in tiny.items()),
        "train.epochs=1",
    ]
    assert main([*words, "--only", "giou"]) == 0
    saved = (tmp_path / "giou/last.pt").stat().st_mtime_ns
    assert main(words) == 0
    assert (tmp_path / "giou/last.pt").stat().st_mtime_ns == saved
    rows = [line for line in (tmp_path / "table.md").read_text().splitlines() if line.startswith("|")][2:]
    losses = {json.loads(path.read_text())["loss"] for path in tmp_path.glob("*/metrics.jsonl")}
    assert len(rows) == len(losses) == 10
    assert "softmax_ce_unmined" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert main([*words, "train.lr=1"]) == 2
    assert "other settings" in capsys.readouterr().err
