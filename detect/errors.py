"""The one kind of error that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class DetectError(Exception):
    """Bad input or settings. The command line prints the message alone and exits with status 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `word`, or "" if none is near."""
    nearest = get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
