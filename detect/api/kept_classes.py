"""model.keep_classes: the old model labels its own classes in the new photos, and goes on teaching them."""

from dataclasses import replace

import numpy as np

from detect.build import build_network
from detect.config import Config, load_config
from detect.data.classes import extended
from detect.data.dataset import Dataset
from detect.errors import DetectError
from detect.inference.detector import Detector
from detect.modeling.network import Network
from detect.modeling.teacher import Teacher
from detect.runs.checkpoint import Checkpoint
from detect.structures.table import AnnotationTable, concatenate
from detect.user_parts import UserParts
from detect.utils.terminal import console, track
from detect.utils.text import class_key, first_few


def with_old_classes(config: Config, data: Dataset, parts: UserParts) -> Dataset:
    """The data under the old model's classes and then its own, with that model's boxes in the training images."""
    if not config.model.keep_classes:
        return data
    if config.model.init_file is None:
        raise DetectError("model.keep_classes needs the model whose classes to keep: model.init=FILE.")
    detector = Detector.load(config.model.init_file, config.device, backbone=parts.backbone)
    labelled = {class_key(name) for name, count in zip(data.classes, data.train.class_counts(), strict=True) if count}
    kept = [name for name in detector.classes if class_key(name) not in labelled]
    data = data.with_classes(extended(detector.classes, data.classes))

    train = data.train
    images = track(map(train.image, range(len(train))), "labelling old classes", len(train))
    found = [each.select(np.isin(each.names, kept)) for each in detector.predict(images)]
    boxes, labels = [each.boxes for each in found], [each.labels for each in found]
    added = replace(AnnotationTable.from_boxes(train.classes, train.sizes, boxes, labels), paths=train.paths)
    console.print(f"Keeping {first_few(kept, 20) or 'no class'}: the old model labels {len(added.boxes):,} boxes.")
    return replace(data, train=concatenate([train, added]), kept_classes=tuple(kept))


def build_teacher(config: Config, data: Dataset, network: Network, parts: UserParts) -> Teacher | None:
    """The old model, as the teacher of `network`; or None if no class is kept."""
    if not data.kept_classes or config.model.init_file is None:
        return None
    old = Checkpoint.load(config.model.init_file)
    trained = load_config(stored=[(str(config.model.init), old.config)])
    teacher = build_network(trained, old.classes, UserParts(backbone=parts.backbone))
    is_alike = type(teacher.scheme) is type(network.scheme)
    if not is_alike or teacher.anchor_generator.per_cell != network.anchor_generator.per_cell:
        raise DetectError(
            "model.keep_classes needs the old model's own anchors and scheme. "
            f"Set loss.classification={trained.loss.classification}, and leave the anchors keys out."
        )
    teacher.load_state_dict({key: value for key, value in old.model.items() if not key.startswith("branches.")})
    return Teacher(teacher, network.scheme.outputs, data.kept_classes)
