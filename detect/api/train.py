"""Training a new run."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from detect.api.job import OnEpoch, TrainResult, start_job
from detect.api.prepare import obtain_data, resolve, training_config
from detect.api.starting_weights import starting_network
from detect.build import with_fitting_strides
from detect.config import Overrides
from detect.data.splits import name_of_data
from detect.modeling.branch import Branch
from detect.runs.folder import refuse_data_folder, refuse_used, write_config
from detect.user_parts import UserParts
from detect.utils.folders import new_folder
from detect.utils.terminal import console


def train(
    cfg: str | Path | None = None,
    overrides: Overrides | None = None,
    *,
    box_loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    class_loss: nn.Module | None = None,
    augment: Sequence[Any] | None = None,
    backbone: nn.Module | None = None,
    branches: Mapping[str, Branch] | None = None,
    train_data: Any = None,
    val_data: Any = None,
    on_epoch: OnEpoch | None = None,
) -> TrainResult:
    """Train a detector and score it.

    Args:
        cfg: a YAML file or the name of a shipped recipe. With None, every key has its default.
        overrides: config keys, dotted or nested, that win over `cfg`.
        box_loss: (predicted [P, 4], true [P, 4]) xyxy boxes in input pixels -> their summed loss.
        class_loss: called as the modules of `detect.losses` are: (logits [B, A, K], labels [B, A], n_positives=1).
        augment: albumentations transforms, run after the recipe's own.
        backbone: normalised [B, 3, H, W] images -> a list of maps, among them some at strides 8, 16 and 32.
        branches: further outputs with losses of their own, by name.
        train_data, val_data: a sequence or a torch Dataset of (image, [K, 4] xyxy boxes, K class names).
        on_epoch: called with each row of metrics.jsonl.
    """
    parts = UserParts(box_loss, class_loss, augment, backbone, branches, train_data, val_data)
    config, init, notes = training_config(cfg, overrides, parts)
    if config.output:
        refuse_used(config.output)
    with start_job(config, parts, on_epoch) as job:
        for note in notes:
            console.print(note, style="yellow")
        job.distributed.run_on_primary(lambda: obtain_data(config.data))
        data = job.load_data(config)
        if config.output:
            refuse_data_folder(config.output, data.root, data.used_files)
            data.guard_folder(config.output)
        config = resolve(config, data, parts)
        network = job.distributed.run_primary_first(lambda: starting_network(config, data.classes, parts, init))
        if not network.takes(network.size):
            console.print(f"anchors.strides {config.anchors.strides} do not suit this input size: using image.")
        config = with_fitting_strides(config, network)
        step, batches = job.build_step(config, data, network), job.build_batches(config, data)

        # The folder is made last, so that a mistake above leaves nothing behind.
        def claim_folder() -> Path:
            folder = config.output or new_folder(Path(cfg).stem if cfg else name_of_data(data.root))
            job.hold_folder(folder)
            refuse_used(folder)
            write_config(folder, config)
            data.save(folder)
            return folder

        return job.train(config, data, step, batches, job.distributed.run_on_primary(claim_folder))
