from detect.data.dataset import load_dataset
from tools.bench.teaching import deal, main


def test_each_image_is_dealt_once_and_the_rest_lose_their_labels(shapes, tmp_path):
    table = load_dataset(shapes).train
    deal(table, 0.5, tmp_path / "photos")
    labelled = load_dataset(tmp_path / "photos/labelled")
    assert (len(labelled.train), len(labelled.val)) == (9, 2)
    dealt = [split.path(index) for split in (labelled.train, labelled.val) for index in range(len(split))]
    dealt += (tmp_path / "photos/unlabelled").iterdir()
    given = [table.path(index) for index in range(len(table))]
    assert sorted(path.read_bytes() for path in dealt) == sorted(path.read_bytes() for path in given)


def test_it_scores_four_runs_and_never_reuses_them_under_another_share(tiny, tmp_path, capsys):
    keys = [f"{key}={value}" for key, value in (tiny | {"train.epochs": 1}).items()]
    words = [*keys, "--out", str(tmp_path), "--epochs", "1", "--share", "0.5"]
    assert main([*words, "--teacher", "mistyped.yaml"]) == 2
    assert main([*words, "--teacher", "default.yaml"]) == 0
    scored = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines() if line.endswith(" AP75")]
    assert scored == ["large", "taught_by_large", "small", "taught_by_small"]
    assert main([*words, "--teacher", "default.yaml", "--share", "0.6"]) == 2
    assert "other settings" in capsys.readouterr().err
