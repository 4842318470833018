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
