"""Reading large JSON files of rows, and looking up the ids in them."""

from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from detect.utils.limits import MAX_LIST_BYTES, read_text

Id = int | float | str
T = TypeVar("T")


def decode_json(path: Path, shape: type[T], what: str) -> T:
    """Read a JSON file into `shape`, or raise a ValueError that says where it departs from it."""
    try:
        return msgspec.json.decode(read_text(path, MAX_LIST_BYTES), type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"not {what}: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise ValueError(f"malformed JSON: {cause}. JSON has no NaN, comments or trailing commas.") from None


def id_text(value: Id) -> str:
    """7, 7.0 and "7" are one id: files that have been through a spreadsheet or a data frame mix them."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def look_up(ids: list[Id], index: dict[str, int]) -> np.ndarray:
    """[len(ids)] each id's place in `index`, or -1."""
    if set(map(type, ids)) == {int} and (numbers := np.array(ids)).dtype.kind == "i":  # Sorting beats hashing.
        distinct, inverse = np.unique(numbers, return_inverse=True)
        return np.array([index.get(str(value), -1) for value in distinct.tolist()], np.int64)[inverse]
    places = {value: index.get(id_text(value), -1) for value in set(ids)}
    return np.fromiter(map(places.__getitem__, ids), np.int64, len(ids))
