"""Label formats that are recognised but not read, and the way from each to one that is."""

import re

from detect.utils.limits import read_head
from detect.utils.paths import split_suffix

_A_ROW_WITH_A_BOX = rb"(?i)\.(jpe?g|png|bmp|tiff?|webp)[,;\t \"][^\n]{0,200}?([,;\t ]?-?\d[\d.]{0,20}[,;\t ]){3}-?\d"
_BY_HAND = "Write a COCO JSON file from it, or import it into a labelling tool and export COCO, Pascal VOC or YOLO."
_CSV_HEADER = "Give it the header filename,class,xmin,ymin,xmax,ymax, with the corners in pixels."

# (suffix, a pattern in the start of the file, what it is, the way on)
_FORMATS = (
    (".json", rb'"shape_attributes"\s*:', "VGG Image Annotator JSON", "In VIA, export it as COCO."),
    (".json", rb'"rectanglelabels"', "Label Studio's own JSON", "In Label Studio, export it as COCO or YOLO."),
    (".json", rb'"coordinates"\s*:\s*\{', "Create ML JSON", _BY_HAND),
    (".csv", _A_ROW_WITH_A_BOX, "a CSV table with other columns", _CSV_HEADER),
    (".txt", _A_ROW_WITH_A_BOX, "a list of images and their boxes", _BY_HAND),
)


def unread_format(path: str) -> str | None:
    """If the file holds labels in a format that is not read: its name and the way on, to follow "FILE is"."""
    suffix = split_suffix(path)[1]
    candidates = [each for each in _FORMATS if each[0] == suffix]
    head = read_head(path)[:4096] if candidates else b""
    for _, pattern, name, advice in candidates:
        if re.search(pattern, head):
            return f"{name}, which is not read.\n{advice}"
    return None
