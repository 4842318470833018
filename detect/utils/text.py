"""Users' text, made safe to show and to compare; and counts in words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes spelled out, so that a terminal only shows it."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """`printable`, but line breaks stay."""
    return "\n".join(map(printable, text.split("\n")))


def counted(count: int, noun: str) -> str:
    """(1, "image") -> "1 image", and (1200, "image") -> "1,200 images"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(names: Sequence[str], shown: int = 3) -> str:
    """The first names, and dots if there are more."""
    return ", ".join([*names[:shown], "..."] if len(names) > shown else names)


def tally_suffixes(suffixes: Iterable[str]) -> str:
    """[".txt", ".txt", ""] -> "2 .txt, 1 others", for the few commonest."""
    return first_few([f"{count:,} {suffix or 'others'}" for suffix, count in Counter(suffixes).most_common()], 6)


def tidy_name(name: str) -> str:
    """A class's name with single spaces, in one Unicode composition, and safe to show."""
    words = unicodedata.normalize("NFC", name).split()
    return printable(" ".join(words).replace("\0", "").strip())


def class_key(name: str) -> str:
    """What two spellings of one class have in common: all but case, spacing and Unicode composition."""
    return tidy_name(name).casefold()
