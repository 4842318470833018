"""The record of each epoch: metrics.jsonl, TensorBoard and a line on the terminal."""

import json
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from detect.errors import DetectError
from detect.overwriting import METRICS
from detect.terminal import console

Row = dict[str, Any]

_EVENTS = "events.out.tfevents.detect"


def write_logs(folder: Path, rows: list[Row], *, afresh: bool = False) -> None:
    """Add `rows` to both logs. The checkpoint holds every row, so a resumed run writes them `afresh` from it."""
    # Events are written here and now: torch's writer has a thread, whose errors on a full disk cannot be reported.
    try:
        with (folder / METRICS).open("w" if afresh else "a", encoding="utf-8") as lines:
            lines.writelines(json.dumps(row) + "\n" for row in rows)
        with (folder / _EVENTS).open("wb" if afresh else "ab") as file:
            events = [Event(wall_time=time.time(), file_version="brain.Event:2")] if afresh else []
            for event in events + [_event(row) for row in rows]:
                RecordWriter(file).write(event.SerializeToString())
    except OSError as error:
        raise DetectError(f"Could not write the logs in {folder}: {error.strerror}.") from error


def _event(row: Row) -> Event:
    figures = {
        key: value for key, value in row.items() if isinstance(value, int | float) and key not in ("step", "time")
    }
    summary = Summary(value=[Summary.Value(tag=key, simple_value=value) for key, value in figures.items()])
    return Event(wall_time=row["time"], step=row["step"], summary=summary)


def print_row(row: Row, epochs: int | None) -> None:
    words = [f"epoch {row['epoch']}" + (f"/{epochs}" if epochs else "")]
    if row["loss"] is not None:
        words.append(f"loss {row['loss']:.3f} (class {row['class_loss']:.3f}, box {row['box_loss']:.3f})")
    words.append(f"{row['images_per_second']:.0f} images/s")
    if row["skipped_steps"]:
        words.append(f"skipped steps {row['skipped_steps']}")
    if row.get("val_loss") is not None:
        words.append(f"val loss {row['val_loss']:.3f}")
    if "map" in row:
        words.append(f"mAP {100 * row['map']:.1f} ({row['metric']})")
    console.print("  ".join(words))
