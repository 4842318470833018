"""Writing a data set in another format."""

from pathlib import Path
from typing import NamedTuple

from detect.config import Overrides, load_config
from detect.data.whole import read_whole
from detect.data.writing import refuse_filled, write_dataset
from detect.structures.table import AnnotationTable
from detect.utils.files import folder_written_aside


class Converted(NamedTuple):
    splits: dict[str | None, AnnotationTable]  # None for a data set that has no splits
    notes: list[str]  # on what was left out in reading, and on what the format cannot hold


def convert_data(
    format: str, out: Path, cfg: str | Path | None = None, overrides: Overrides | None = None
) -> Converted:
    """Copy the data set that the config names to the new folder `out`, with its own splits and no others."""
    keys = load_config(cfg, overrides).data
    refuse_filled(out, [keys.folder])
    splits, problems = read_whole(keys.folder, keys.train, keys.val, **keys.reader_options)
    with folder_written_aside(out) as folder:
        written, notes = write_dataset(folder, splits, format)
    return Converted(written, problems + notes)
