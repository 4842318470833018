from detect.data.dataset import load_dataset
from tools.bench.teaching import deal


def test_each_image_is_dealt_once_and_the_rest_lose_their_labels(shapes, tmp_path):
    table = load_dataset(shapes).train
    deal(table, 0.5, tmp_path / "photos")
    labelled = load_dataset(tmp_path / "photos/labelled")
    assert (len(labelled.train), len(labelled.val)) == (9, 2)
    dealt = [split.path(index) for split in (labelled.train, labelled.val) for index in range(len(split))]
    dealt += (tmp_path / "photos/unlabelled").iterdir()
    given = [table.path(index) for index in range(len(table))]
    assert sorted(path.read_bytes() for path in dealt) == sorted(path.read_bytes() for path in given)
