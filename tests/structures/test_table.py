import pickle
from dataclasses import replace

import numpy as np

from detect.structures.table import AnnotationTable, Texts


def table():
    boxes = [[[-5, 0, 10, 10], [3, 3, 4, 30], [200, 0, 300, 9]], [], [[1, 2, 30, 90.1]]]
    paths = ["x/a.jpg", "x/猫 b.jpg", "x/c.jpg"]
    return AnnotationTable.from_boxes("pq", [(100, 80)] * 3, boxes, [[0, 1, 1], [], [1]], paths)


def test_training_clips_and_drops_but_keeps_flags():
    original = replace(table(), crowd=np.array([0, 0, 0, 1], bool), difficult=np.array([1, 0, 0, 0], bool))
    mended = original.for_training()
    assert mended.boxes.tolist() == [[0, 0, 10, 10], [1, 2, 30, 80]]
    assert mended.offsets.tolist() == [0, 1, 1, 2]
    assert (mended.crowd.tolist(), mended.difficult.tolist()) == ([False, True], [True, False])
    assert original.boxes[0, 0] == -5


def test_select():
    chosen = table().select([2, 1])
    assert [chosen.name(0), chosen.name(1), chosen.path(-1).name] == ["c", "猫 b", "猫 b.jpg"]
    assert chosen.exact_boxes()[chosen.rows(0)].tolist() == [[1, 2, 30, 90.1]]
    assert len(table().select([]).for_training()) == 0


def test_it_holds_no_object_per_image_and_pickles():
    columns = []
    for name, value in vars(table()).items():
        if name not in ("classes", "category_ids", "integer_ids", "listed_classes", "fetch_image"):
            columns += vars(value).values() if isinstance(value, Texts) else [value]
    assert all(isinstance(column, np.ndarray) and not column.dtype.hasobject for column in columns)
    assert pickle.loads(pickle.dumps(table())).path(1) == table().path(1)


def test_the_detection_limit_follows_the_data():
    assert (table().detection_limit(100), table().detection_limit(2)) == (100, 3)
