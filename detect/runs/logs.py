"""The record of each epoch: metrics.jsonl, TensorBoard and a line on the terminal."""

import json
import math
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from detect.errors import DetectError
from detect.runs.state import RunState, loss_terms
from detect.utils.overwriting import METRICS
from detect.utils.terminal import console

Row = dict[str, Any]

_EVENTS = "events.out.tfevents.detect"
_NO_TERMS = {"class_loss": math.nan, "box_loss": math.nan}  # for an epoch whose steps were all skipped


def epoch_row(state: RunState, batch_size: int) -> Row:
    """The row of the epoch that has just been trained."""
    totals = state.current
    taken = totals.steps - totals.skipped
    return {
        "epoch": state.epoch + 1,
        "step": state.step,
        "time": time.time(),
        "minutes": state.seconds / 60,
        "lr": totals.lr,
        **loss_columns({name: total / taken for name, total in totals.losses.items() if taken}),
        "images_per_second": totals.steps * batch_size / totals.seconds,
        "loader_wait": totals.waiting / totals.seconds,
        "skipped_steps": totals.skipped,
    }


def loss_columns(terms: dict[str, float], prefix: str = "") -> Row:
    """The sum of the criterion's terms as `loss`, and then each term. One that is not known or not finite is None."""
    columns = {"loss": sum(terms.values()) if terms else math.nan} | (terms or _NO_TERMS)
    return {prefix + name: value if math.isfinite(value) else None for name, value in columns.items()}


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


def print_row(row: Row, epochs: int | None, seconds_left: float = 0) -> None:
    words = [f"epoch {row['epoch']}" + (f"/{epochs}" if epochs else "")]
    if row["loss"] is not None:
        terms = ", ".join(f"{name.removesuffix('_loss')} {row[name]:.3f}" for name in loss_terms(row))
        words.append(f"loss {row['loss']:.3f} ({terms})")
    words.append(f"{row['images_per_second']:.0f} images/s")
    if row["skipped_steps"]:
        words.append(f"skipped steps {row['skipped_steps']}")
    if row.get("val_loss") is not None:
        words.append(f"val loss {row['val_loss']:.3f}")
    if "map" in row:
        words.append(f"mAP {100 * row['map']:.1f} ({row['metric']})")
    if seconds_left >= 1:
        words.append(f"{seconds_left:.0f} s left" if seconds_left < 90 else f"{seconds_left / 60:.0f} min left")
    console.print("  ".join(words))
