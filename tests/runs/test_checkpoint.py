import pytest
import torch

from detect.errors import DetectError
from detect.runs.checkpoint import VERSION, Checkpoint


@pytest.fixture
def path(tmp_path):
    Checkpoint({"seed": 1}, ["é"], {"w": torch.arange(5000.0)}, 0.25).save(tmp_path / "a.pt")
    return tmp_path / "a.pt"


def test_it_is_plain_data_with_a_version(path):
    stored = torch.load(path, weights_only=True)
    assert (stored["format"], stored["version"], stored["classes"]) == ("detect", VERSION, ["é"])
    assert torch.equal(Checkpoint.load(path).model["w"], torch.arange(5000.0))


def test_cut_or_damaged_files(path):
    content = path.read_bytes()
    for broken in (b"", content[:100], content[:-30], content[:10000] + b"!" + content[10001:]):
        path.write_bytes(broken)
        with pytest.raises(DetectError, match="cut short, damaged"):
            Checkpoint.load(path)


def test_a_newer_file(path):
    torch.save({**torch.load(path), "version": VERSION + 1}, path)
    with pytest.raises(DetectError, match=f"version {VERSION + 1}.*Upgrade"):
        Checkpoint.load(path)


def test_foreign_files_are_refused_and_run_nothing(path, tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for foreign in (torch.ones(2), {"model": {}}, {"format": "detect", "version": 1}, {"model": Toucher()}):
        torch.save(foreign, path)
        with pytest.raises(DetectError, match="not a detect checkpoint"):
            Checkpoint.load(path)
    assert not (tmp_path / "ran").exists()
