"""Before a run's first step: getting the data, settling what the config leaves open, and the starting weights."""

import math
from pathlib import Path

from detect.build import build_network, build_resize, build_scheme
from detect.checkpoint import Checkpoint
from detect.config import DEFAULT_RECIPE, Config, Overrides, dotted_keys, load_config
from detect.config.load import config_layers, merge_layers
from detect.config.schema import DataConfig
from detect.data.anchor_fit import better_anchors, object_shapes, reach
from detect.data.dataset import Dataset
from detect.data.download import download_voc
from detect.data.shapes import generate_shapes
from detect.data.table import AnnotationTable
from detect.engine.schedule import default_epochs
from detect.errors import DetectError
from detect.modeling.network import Network
from detect.modeling.transfer import transfer_weights
from detect.terminal import console

_ARCHITECTURE = ("backbone", "neck", "head", "channels", "tower_depth")


def training_config(cfg: str | Path | None, overrides: Overrides | None) -> Config:
    """The config of a new run. With model.init, the architecture, anchors and their matcher are that checkpoint's."""
    layers = config_layers(cfg or DEFAULT_RECIPE, overrides)
    config = merge_layers(layers)
    if config.model.init is None:
        return config
    source = load_config(stored=[(str(config.model.init), Checkpoint.load(config.model.init).config)])
    inherited = {
        "matcher.kind": source.matcher.kind,
        "model": source.model.model_dump(include=set(_ARCHITECTURE)),
        "anchors": source.anchors.model_dump(exclude={"fit"}),
    }
    # They stand just under the layer that names the checkpoint, so that any key given beside model.init wins.
    place = max(index for index, (_, values) in enumerate(layers) if "model.init" in dotted_keys(values))
    return merge_layers([*layers[:place], (str(config.model.init), inherited), *layers[place:]])


def obtain_data(data: DataConfig) -> None:
    """Download or generate the data, if it is absent and the recipe says how."""
    if data.root and data.if_missing == "download_voc":
        download_voc(data.root, [*data.train, *data.val])
    elif data.root and data.if_missing == "generate_shapes" and not data.root.exists():
        console.print(f"Generating shapes in {data.root}")
        generate_shapes(data.root)


def resolve(config: Config, data: Dataset) -> Config:
    """Settle all that depends on the data or the current folder, so that the stored config repeats the run."""
    config = _settle_anchors(config, data.train.for_training())
    config = config.replace(
        "eval",
        max_detections=max(table.detection_limit(config.eval.max_detections) for table in (data.train, data.val)),
    )
    if config.train.epochs is None and config.train.minutes is None:
        config = config.replace("train", epochs=default_epochs(math.ceil(len(data.train) / config.train.batch_size)))
    files = {key: path.absolute() for key in ("init", "backbone_weights") if (path := getattr(config.model, key))}
    return config.replace("model", **files).replace(
        "data", root=config.data.folder.absolute(), pixel_range=data.pixel_range
    )


def _settle_anchors(config: Config, table: AnnotationTable) -> Config:
    size, iou = config.data.size, config.matcher.least_iou
    anchors = config.anchors.in_pixels(size)
    objects = object_shapes(table, build_resize(config))
    if not len(objects):
        raise DetectError("The training images have no boxes to learn from. `detect check` says what was read.")
    note = f"Anchors reach {reach(objects, anchors.shapes(size), iou):.0%} of the training objects."
    if anchors.fit and (fitted := better_anchors(objects, anchors, size, iou)):
        anchors, reached = fitted, reach(objects, fitted.shapes(size), iou)
        note += f" Fitted to them (sizes {fitted.sizes}, ratios {fitted.ratios}), they reach {reached:.0%}."
    if iou:
        console.print(note)
    return config.model_copy(update={"anchors": anchors.model_copy(update={"fit": False})})


def starting_network(config: Config, classes: tuple[str, ...]) -> Network:
    """A new run's network: from model.init if it is set, or else from the backbone's own weights."""
    path = config.model.init
    network = build_network(config, classes, pretrained=path is None)
    if path is not None:
        source = Checkpoint.load(path)
        scheme = build_scheme(load_config(stored=[(str(path), source.config)]), source.classes)
        try:
            kept = transfer_weights(network, source.model, scheme)
        except ValueError as error:
            raise DetectError(
                f"model.init {path} has another architecture than this run: {error}.\n"
                "Leave the model and anchors keys out, and they are taken from it."
            ) from error
        console.print(
            f"Starting from {path}, with its architecture. {len(kept)} of {len(classes)} classes keep their weights."
        )
    return network
