"""Which split a file's or a folder's name means."""

import re
from functools import lru_cache
from pathlib import Path

_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
# A split's word may be glued to one of these, as in traindata or imagesVal; but not to any, as in trains or contest.
_FILLER = "(?:data|dataset|sets?|split|list|files|images?|imgs?|pics|photos|frames|labels?|annotations?|annos?|anns?)"
_WORD = re.compile(f"{_FILLER}?({'|'.join(_WORDS)}){_FILLER}*")
_PLAIN_NAME = re.compile(f"({_FILLER}|{'|'.join(_WORDS)}|yolo|coco|export|labell?ed|v?\\d+)+")


@lru_cache(4096)
def split_word(name: str) -> str | None:
    """'instances_val2017' -> 'val'. None if the name has no word for a split."""
    matches = map(_WORD.fullmatch, re.findall("[a-z]+", name.lower()))
    found = {_WORDS[match[1]] for match in matches if match}
    if found == {"train", "val"}:
        return "trainval"
    return found.pop() if len(found) == 1 else None


def split_named_by(path: Path) -> str | None:
    """The split that the last telling part of a relative path names."""
    return next(filter(None, map(split_word, reversed(path.parts))), None)


def name_of_data(root: Path) -> str:
    """birds/dataset -> 'birds': the last of a folder's names that says more than that it holds data."""
    names = root.resolve().parts[:0:-1]
    telling = (name for name in names[:3] if not _PLAIN_NAME.fullmatch(re.sub("[ _-]", "", name.lower())))
    return next(telling, root.resolve().name or "run")
