"""A checkpoint's network and postprocess, as a Detector runs them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from detect.build import build_postprocess, build_resize, scoring_batch_size
from detect.config import Overrides, dotted_keys
from detect.data.split_record import SplitRecord
from detect.device import pick_device, precision, to_device, tune_process
from detect.inference.fold import fold_batch_norm
from detect.inference.restore import restore
from detect.loading.inputs import Prepared, by_size, stack
from detect.structures.detections import Detections
from detect.user_parts import UserParts

DEFAULT_THRESHOLD = 0.5  # for weights that were never validated here
_PIXELS_A_THREAD = 2 * 320**2  # in one pass on a CPU. More is no quicker, and glibc would not keep their memory.
_LARGE_BLOCK = 31 * 2**20  # just under the largest that glibc adapts to


class TorchModel:
    """Runs the network in float32. The arguments are those of `Detector.load`."""

    def __init__(self, path: str | Path, device: str, overrides: Overrides | None, parts: UserParts) -> None:
        overrides = dotted_keys(overrides)
        stored, self.config, network = restore(path, {"device": device, **overrides}, parts)
        self.classes, self._split = stored.classes, (stored.held_out, stored.image_hashes)
        self.device = pick_device(self.config.device)
        fold_batch_norm(network, network.probe_backbone)
        self.network = network.to(self.device).requires_grad_(False)
        self.resize, self.postprocess = build_resize(self.config), build_postprocess(self.config, network)
        self.batch_size, self.tile_side = scoring_batch_size(self.config, self.device), self.config.data.typical_side
        self.score_threshold = self.postprocess.score_threshold
        if "eval.score_threshold" not in overrides:
            self.score_threshold = DEFAULT_THRESHOLD if stored.score_threshold is None else stored.score_threshold
        # Once any program has freed a block this large, glibc keeps twice as much for reuse. Until then, each pass
        # would ask the system for its memory afresh.
        np.empty(_LARGE_BLOCK, np.uint8)

    def record(self) -> SplitRecord:
        """The images of the run that it comes from."""
        return SplitRecord.from_stored(*self._split)

    def tune_process(self) -> None:
        tune_process(self.device)

    @torch.inference_mode()
    def find(self, batch: list[Prepared], score_threshold: float) -> list[Detections]:
        network, postprocess = self.network, replace(self.postprocess, score_threshold=score_threshold)
        found: dict[int, Detections] = {}
        for places in self._passes(batch):
            images = [batch[place] for place in places]
            with precision(self.device):
                scan = network.scan(to_device(stack(images), self.device))
            contents, originals = [image.content for image in images], [image.original for image in images]
            found.update(zip(places, postprocess.as_arrays(*scan, contents, originals), strict=True))
        return [found[place] for place in range(len(batch))]

    def _passes(self, batch: list[Prepared]) -> Iterator[list[int]]:
        """The places in `batch` of each set of images that the network takes at once."""
        for size, places in by_size(batch).items():
            fitting = max(1, _PIXELS_A_THREAD * torch.get_num_threads() // (size[0] * size[1]))
            count = fitting if self.device.type == "cpu" else len(places)
            yield from (places[start : start + count] for start in range(0, len(places), count))
