"""labelme, CVAT's own XML and CSV give the tables that the other formats do."""

import json

import pytest

from detect.data.dataset import load_dataset
from detect.errors import DetectError
from tests.data.writers import TRAIN, VAL, content, image, problems, whole, write


def labelme(folder, split):
    for stem, objects in split.items():
        image(folder / f"{stem}.jpg")
        # People drag from any corner.
        shapes = [
            {"label": name, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"}
            for name, x1, y1, x2, y2 in objects
        ]
        write(folder / f"{stem}.json", json.dumps({"shapes": shapes, "imageData": None}))


def cvat_images(split, subset=""):
    return "".join(
        f'<image name="{stem}.jpg" width="100" height="80" {subset and f"subset={subset!r}"}>'
        + "".join(f'<box label="{name}" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>' for name, a, b, c, d in objects)
        + "</image>"
        for stem, objects in split.items()
    )


def cvat_file(folder, images):
    write(folder / "annotations.xml", f"<annotations><version>1.1</version>{images}</annotations>")


def cvat(folder, split):
    for stem in split:
        image(folder / f"images/{stem}.jpg")
    cvat_file(folder, cvat_images(split))


def table(header, row, background):
    def save(folder, split):
        lines = [header]
        for stem, objects in split.items():
            image(folder / f"{stem}.jpg")
            lines += [row.format(stem, *each) for each in objects] or [background.format(stem)]
        write(folder / "_annotations.csv", "\r\n".join(lines))

    return save


WRITERS = {
    "labelme": labelme,
    "cvat": cvat,
    "roboflow": table("filename,width,height,class,xmin,ymin,xmax,ymax", "{}.jpg,100,80,{},{},{},{},{}", "{}.jpg"),
    "vott": table('"image","xmin","ymin","xmax","ymax","label"', '"{0}.jpg",{2},{3},{4},{5},"{1}"', "{}.jpg"),
    "excel": table("\ufeffFile;Class;X min;Y min;X max;Y max", "{}.jpg;{};{},0;{};{};{}", "{}.jpg;;;;;"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_splits_and_boxes_are_found_with_no_settings(tmp_path, kind):
    WRITERS[kind](tmp_path / "train", TRAIN)
    WRITERS[kind](tmp_path / "valid", VAL)
    data = load_dataset(tmp_path)
    assert (content(data.train), content(data.val), problems(data), data.other_files) == (TRAIN, VAL, {}, [])


def test_a_cvat_project_holds_its_splits_in_one_file(tmp_path):
    for subset, split in (("Train", TRAIN), ("Validation", VAL)):
        for stem in split:
            image(tmp_path / f"images/{subset}/{stem}.jpg")
    cvat_file(tmp_path, cvat_images(TRAIN, "Train") + cvat_images(VAL, "Validation"))
    data = load_dataset(tmp_path)
    assert (content(data.train), content(data.val)) == (TRAIN, VAL)


def test_labelme_shapes_become_their_extents(tmp_path):
    shapes = [
        {"label": "ball", "points": [[50, 40], [53, 44]], "shape_type": "circle"},
        {"label": "sofa", "points": [[1, 2], [9, 4], [5, 20]], "shape_type": "polygon", "group_id": 1},
        {"label": "sofa", "points": [[30, 5], [40, 6], [35, 9]], "shape_type": "polygon", "group_id": 1},
        {"label": "nose", "points": [[3, 3]], "shape_type": "point"},
    ]
    image(tmp_path / "a.jpg")
    write(tmp_path / "a.json", json.dumps({"shapes": shapes}))
    assert content(whole(tmp_path)) == {"a": [("ball", 45, 35, 55, 45), ("sofa", 1, 2, 40, 20)]}


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("b.csv", "file,class,xmin,ymin,xmax,ymax\na.jpg,dog,1,2,x,4", "line 2: 'x' is not a number"),
        ("b.csv", "file,class,xmin,ymin,xmax,ymax\na.jpg,dog,.1,.2,.3,.4", "must be in pixels"),
        ("b.csv", "file,class,xmin,ymin,xmax,ymax\na.jpg,dog, old,1,2,30,40", "more cells than the header"),
        ("b.xml", "<annotations><version>1.1</version><track/></annotations>", "CVAT for images"),
        ("a.json", '{"shapes": [{"label": "dog"}]}', "a.json.*points"),
    ],
)
def test_bad_files_name_their_cause(tmp_path, file, text, cause):
    image(tmp_path / "a.jpg")
    write(tmp_path / file, text)
    with pytest.raises(DetectError, match=cause):
        whole(tmp_path)
