"""Running a network over labelled images: its detections, its loss and its score."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from rich.progress import Progress

from detect.build import build_criterion, build_postprocess
from detect.config import Config
from detect.data.loader import training_labels
from detect.data.table import AnnotationTable
from detect.device import precision
from detect.engine.team import Team
from detect.evaluation import Detections, Scores, score
from detect.evaluation.threshold import best_f1_threshold
from detect.inference.inputs import Prepared, in_batches, prepare, stack
from detect.modeling.network import Network
from detect.objects import REGION, Objects
from detect.terminal import track


@dataclass(frozen=True)
class Validation:
    detections: Detections
    scores: Scores
    ap: float  # COCO's, which goes on rising as the boxes tighten, long after AP50 has reached 1
    class_loss: float
    box_loss: float
    score_threshold: float | None  # the one with the best F1


class Validator:
    """Scores each image of `truth` exactly once, shared among the team. `truth` lists the network's classes first."""

    def __init__(self, network: Network, config: Config, truth: AnnotationTable, team: Team) -> None:
        self.network, self.settings, self.truth, self.team = network, config.eval, truth, team
        self.device = network.anchors.device
        self.criterion = build_criterion(config, network.scheme.classes).to(self.device)
        limit = truth.detection_limit(config.eval.max_detections)
        self.postprocess = replace(build_postprocess(config), max_detections=limit)
        self.mended = truth.for_training()
        labels = training_labels(self.mended, config.data.use_difficult)
        self.labels = np.where(labels < len(network.scheme.classes), labels, REGION)

    def __call__(
        self,
        dtype: torch.dtype = torch.float32,
        bars: Progress | None = None,
        check_stop: Callable[[], None] = lambda: None,
    ) -> Validation:
        self.team.share_buffers(self.network.eval())
        shares = self.team.each(lambda: self._run_share(dtype, bars, check_stop))
        batches = sorted((batch for share in shares for batch in share), key=lambda batch: batch[0])
        found = Detections(*map(np.concatenate, zip(*(batch[1] for batch in batches), strict=True)))
        class_sum, box_sum, positives = np.sum([batch[2] for batch in batches], 0).tolist()
        scores, ap, threshold = self.team.lead(lambda: self._score(found))
        return Validation(found, scores, ap, class_sum / max(positives, 1), box_sum / max(positives, 1), threshold)

    def _score(self, found: Detections) -> tuple[Scores, float, float | None]:
        scores = score(self.truth, found, self.settings.metric, self.postprocess.max_detections)
        coco = scores if scores.metric == "coco" else score(self.truth, found, "coco", self.postprocess.max_detections)
        return scores, coco.map, best_f1_threshold(self.truth, found)

    @torch.no_grad()
    def _run_share(self, dtype: torch.dtype, bars: Progress | None, check_stop: Callable[[], None]) -> list[Any]:
        """For each of this process's batches: its first index, its detections' arrays, and its loss sums."""
        # Whole batches are dealt out, so each is computed just as a single process would compute it.
        size = self.settings.batch_size
        starts = range(self.team.rank * size, len(self.truth), self.team.size * size)
        groups = [range(start, min(start + size, len(self.truth))) for start in starts]
        paths = (self.truth.path(index) for group in groups for index in group)
        batches = in_batches(lambda path: prepare(path, self.postprocess.resize), paths, size)
        results = []
        for indices, batch in zip(groups, track(batches, "scoring", len(groups), bars), strict=True):
            check_stop()
            with precision(self.device, dtype):
                logits, deltas = self.network(stack(batch, self.device))
            objects = self._objects(indices, batch).to(self.device)
            targets = self.criterion.assign(self.network.anchors, objects, self.network.level_sizes)
            sums = [*self.criterion(logits, deltas, targets).tolist(), len(targets.positives)]
            found = self.postprocess(self.network, logits, deltas, [image.size for image in batch])
            images = np.repeat(indices, [len(each.scores) for each in found])
            columns = [torch.cat(column).numpy() for column in zip(*found, strict=True)]
            results.append((indices[0], (images, *columns), sums))
        return results

    def _objects(self, indices: range, batch: list[Prepared]) -> Objects:
        rows = [self.mended.rows(index) for index in indices]
        scales = [np.tile(np.divide(self.postprocess.resize.content(image.size), image.size), 2) for image in batch]
        boxes = [self.mended.boxes[row] * scale for row, scale in zip(rows, scales, strict=True)]
        return Objects.gather(boxes, [self.labels[row] for row in rows])
