"""Running a network over labelled images: its detections, its losses and its scores."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from rich.progress import Progress

from detect.device import precision, to_device
from detect.engine.distributed import Distributed
from detect.evaluation import Detections, Scores, score
from detect.evaluation.threshold import best_f1_threshold
from detect.loading.inputs import Prepared, by_size, in_batches, prepare, stack
from detect.loading.resize import Resize
from detect.modeling.criterion import Criterion
from detect.modeling.network import Network
from detect.modeling.postprocess import Postprocess
from detect.structures.ground_truth import IGNORE_REGION, GroundTruth, training_labels
from detect.structures.table import AnnotationTable
from detect.utils.terminal import track


@dataclass(frozen=True)
class Validation:
    detections: Detections
    scores: Scores
    ap: float  # COCO's, which goes on rising as the boxes tighten, long after AP50 has reached 1
    losses: dict[str, float]  # the criterion's terms, for each positive anchor
    score_threshold: float | None  # the one with the best F1


class _BatchResult(NamedTuple):
    first_index: int
    detections: Detections
    loss_sums: dict[str, float]
    positives: int


class Validator:
    """Scores each image exactly once, however many processes share the work.

    Args:
        network, resize, postprocess: the detector.
        truth: the images and their boxes. Its classes begin with the network's.
        metric: "voc07", "voc12" or "coco".
        batch_size: the images that each process runs at once.
        criterion: if given, its losses are computed too.
        use_difficult: whether those losses take difficult boxes as objects.
        seen_in_training: how many of the images, or look-alikes of them, were trained on. The scores say so.
        distributed: the processes.
        unlabelled: classes whose detections are dropped if the images have no label of them.
    """

    def __init__(
        self,
        network: Network,
        resize: Resize,
        postprocess: Postprocess,
        truth: AnnotationTable,
        metric: str = "voc12",
        batch_size: int = 8,
        criterion: Criterion | None = None,
        use_difficult: bool = True,
        seen_in_training: int = 0,
        distributed: Distributed = Distributed(),  # noqa: B008 (it is frozen)
        unlabelled: Collection[str] = (),
    ) -> None:
        self.network, self.resize, self.truth, self.criterion = network, resize, truth, criterion
        self.metric, self.batch_size, self.seen_in_training = metric, batch_size, seen_in_training
        self.distributed = distributed
        self.is_scored = np.array([name not in unlabelled for name in truth.classes]) | (truth.class_counts() > 0)
        self.postprocess = replace(postprocess, max_detections=truth.detection_limit(postprocess.max_detections))
        self.mended = truth.for_training()
        labels = training_labels(self.mended, use_difficult)
        self.labels = np.where(labels < len(network.scheme.classes), labels, IGNORE_REGION)

    def __call__(
        self,
        dtype: torch.dtype = torch.float32,
        bars: Progress | None = None,
        check_stop: Callable[[], None] = lambda: None,
    ) -> Validation:
        """Validate in `dtype`, under `bars` if they are showing. `check_stop` is called before each batch."""
        self.distributed.broadcast_buffers(self.network.eval())
        shares = self.distributed.all_gather(lambda: self._run_share(dtype, bars, check_stop))
        batches = sorted((batch for share in shares for batch in share), key=lambda batch: batch.first_index)
        found = Detections.concatenate([batch.detections for batch in batches])
        found = found.select(self.is_scored[found.labels])
        positives = max(sum(batch.positives for batch in batches), 1)
        sums: Counter[str] = Counter()
        for batch in batches:
            sums.update(batch.loss_sums)
        scores, ap, threshold = self.distributed.run_on_primary(lambda: self._score(found))
        return Validation(found, scores, ap, {name: total / positives for name, total in sums.items()}, threshold)

    def _score(self, found: Detections) -> tuple[Scores, float, float | None]:
        limit = self.postprocess.max_detections
        scores = replace(score(self.truth, found, self.metric, limit), images_in_train_and_val=self.seen_in_training)
        coco = scores if self.metric == "coco" else score(self.truth, found, "coco", limit)
        return scores, coco.map, best_f1_threshold(self.truth, found)

    def _run_share(
        self, dtype: torch.dtype, bars: Progress | None, check_stop: Callable[[], None]
    ) -> list[_BatchResult]:
        # Whole batches are dealt out, so each is computed just as a single process would compute it.
        size, count = self.batch_size, len(self.truth)
        starts = range(self.distributed.rank * size, count, self.distributed.world_size * size)
        groups = [range(start, min(start + size, count)) for start in starts]
        indices = (index for group in groups for index in group)
        batches = in_batches(lambda index: prepare(self.truth.image(index), self.resize), indices, size)
        results = []
        for group, batch in zip(groups, track(batches, "scoring", len(groups), bars), strict=True):
            check_stop()
            for input_size, places in by_size(batch).items():
                results.append(
                    self._run_batch([group[at] for at in places], [batch[at] for at in places], input_size, dtype)
                )
        return results

    @torch.no_grad()
    def _run_batch(
        self, indices: list[int], batch: list[Prepared], size: tuple[int, int], dtype: torch.dtype
    ) -> _BatchResult:
        network, device = self.network, self.network.device
        images = to_device(stack(batch), device)
        with precision(device, dtype):
            outputs = network(images)
            scan = network.scan(images, outputs)
        contents, originals = [image.content for image in batch], [image.original for image in batch]
        detections = Detections.of_images(indices, self.postprocess.as_arrays(*scan, contents, originals))
        if self.criterion is None:
            return _BatchResult(indices[0], detections, {}, 0)
        targets = self.criterion.assign(network.anchors(size), self._ground_truth(indices, batch).to(device))
        sums = {name: float(loss) for name, loss in self.criterion(outputs, targets).items()}
        return _BatchResult(indices[0], detections, sums, len(targets.positives))

    def _ground_truth(self, indices: list[int], batch: list[Prepared]) -> GroundTruth:
        boxes, labels = [], []
        for index, image in zip(indices, batch, strict=True):
            rows = self.mended.rows(index)
            boxes.append(self.mended.boxes[rows] * np.tile(np.divide(image.content, image.original), 2))
            labels.append(self.labels[rows])
        return GroundTruth.gather(boxes, labels)
