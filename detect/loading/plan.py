"""Settling the keys that say auto from the data, by a few stated rules, as nnU-Net does (Isensee et al., 2021)."""

import math
from typing import NamedTuple

import numpy as np

from detect.config.anchor_fit import object_shapes
from detect.config.schema import USUAL_SIDE, Config, as_pair
from detect.loading.length import plan_length
from detect.loading.resize import STRIDE, Resize
from detect.structures.table import AnnotationTable

Size = tuple[int, int]  # (width, height)

TAIL = 10  # per cent of the objects count as the small ones, and as many as the large ones
SMALL_OBJECT = 16  # pixels across that a small object should have: two cells of the finest level
LARGE_OBJECT = 320  # pixels that a large one may reach, which bounds the cost of a step
MOST_ENLARGED = 2.0
SIDES = 64, 8192  # the least and the most that an image's longer side is given
ENLARGED_SIDE = 2048  # No image is enlarged past this.
NEARLY_SQUARE = 1.6  # Ordinary photos lose nothing in a square, which also suits them upright.
SMALLEST_CROP = 320
CROP_OVER_OBJECT = 1.5  # A crop must show a large object whole, with something around it.
CROP_SHARE = 0.5  # A crop of more of the image than this saves too little.
CROPS_A_READING = 4  # Decoding a large photo takes as long as learning from a few crops of it.
SMALL_CROP_SHARE = 1 / 16
CACHED_PIXELS = 2e8  # about what the default data.cache_gb holds
MAX_VALIDATIONS = 20  # unless eval.every says otherwise
SCORED_SHARE = 0.15  # pixels scored for each one trained on; scoring a pixel takes about a third as long
TTA_COST = 4.2  # the pixels of all the views of an image, over its own


class Plan(NamedTuple):
    config: Config  # with no auto left in its sizes, and with a length
    reasons: list[str]  # a line for each thing that was chosen


def make_plan(config: Config, train: AnnotationTable, val_images: int, any_size: bool = True) -> Plan:
    """Choose the scale, the crop and the length. A key that has a value keeps it.

    Args:
        config: the run's keys.
        train: the training images and their boxes.
        val_images: how many images a validation scores.
        any_size: whether the backbone takes inputs of every size.
    """
    config = config.replace("data", typical_side=round(np.median(train.sizes.max(axis=1))))
    if any_size and config.model.neck == "fpn" and not train.crowd.all():
        config, reasons = _plan_input(config, train)
    else:
        config, reasons = _plan_one_size(config, train)

    share = _crop_share(config, train)
    if config.augment.crops_per_image is None:
        pixels = len(train) * math.prod(config.training_size) / share
        is_slow_to_read = share <= SMALL_CROP_SHARE and pixels > CACHED_PIXELS
        config = config.replace("augment", crops_per_image=CROPS_A_READING if is_slow_to_read else 1)
        if is_slow_to_read:
            reasons.append(f"{CROPS_A_READING} crops are cut at each reading, since the images are many and large.")
    if config.train.epochs is None and config.train.minutes is None:
        config, reason = plan_length(config, len(train), on_crops=share <= CROP_SHARE)
        reasons.append(reason)
    if share <= CROP_SHARE or config.eval.tta:
        scored_images = val_images * (TTA_COST if config.eval.tta else 1)
        config = _plan_scoring(config, scored_images / (share * len(train)))
    return Plan(config, reasons)


def _plan_input(config: Config, train: AnnotationTable) -> Plan:
    """Settle data.image_size, data.resize and augment.crop."""
    data, crop, reasons = config.data, config.augment.crop, []
    size = data.size
    if data.image_size == "auto":
        side, why = _longer_side(train)
        size = side, side
    if data.resize in ("auto", "fit") and crop == "auto":
        crop = _crop(train, Resize(size, "fit"))
        saves_time = math.prod(crop) <= CROP_SHARE * math.prod(_typical_input(train, Resize(size, "fit")))
        if data.resize == "auto" and not saves_time:
            crop = None
        else:
            reasons.append(f"Steps train on {crop[0]} x {crop[1]} crops, which hold the large objects whole.")
    mode = data.resize if data.resize != "auto" else "stretch" if crop is None else "fit"

    if data.image_size == "auto" and mode == "fit":
        reasons.insert(0, f"Images keep their shape, at {size[0]} pixels on the longer side: {why}.")
    elif data.image_size == "auto":
        size = _average_shape(train, size[0], mode == "stretch")
        reasons.insert(0, f"Images are seen whole at {size[0]} x {size[1]}: {why}.")
    config = config.replace("data", image_size=size if data.image_size == "auto" else data.image_size, resize=mode)
    return Plan(config.replace("augment", crop=crop if mode == "fit" else None), reasons)


def _plan_one_size(config: Config, train: AnnotationTable) -> Plan:
    """Settle the same keys where the network, or a lack of boxes, leaves no choice."""
    data, reasons = config.data, []
    if "auto" in (data.image_size, data.resize):
        why = "there are no objects to plan by" if train.crowd.all() else "the network is built for one size"
        reasons.append(f"Images are seen whole at {data.size[0]} x {data.size[1]}: {why}.")
    config = config.replace("data", image_size=data.size, resize=data.resize_options["mode"])
    return Plan(config.replace("augment", crop=None), reasons)


def _longer_side(train: AnnotationTable) -> tuple[int, str]:
    """The pixels to give an image's longer side, and the reason."""
    native = float(np.median(train.sizes.max(axis=1)))
    shares = (train.boxes[:, 2:] - train.boxes[:, :2]) / train.sizes.max(axis=1)[train.owners(), None]
    shares = shares[~train.crowd]
    small, large = np.percentile(shares.min(axis=1), TAIL), np.percentile(shares.max(axis=1), 100 - TAIL)

    wanted, why = min(
        (SMALL_OBJECT / small, f"the small objects are then about {SMALL_OBJECT} pixels across"),
        (LARGE_OBJECT / large, f"more would take the large objects past {LARGE_OBJECT} pixels"),
        (MOST_ENLARGED * native, "the objects are tiny, and enlarging further adds nothing"),
        (max(ENLARGED_SIDE, native), "the objects are tiny, and large images are not enlarged"),
        (SIDES[1], "the objects are tiny, and this is the most that an input can have"),
    )
    least, why_least = min(
        (USUAL_SIDE * math.sqrt(_elongation(train)), "the objects are large enough at that size"),
        (MOST_ENLARGED * native, "the images are small, and enlarging further adds nothing"),
    )
    side, why = (wanted, why) if wanted > least else (least, why_least)
    return _whole_cells(min(side, SIDES[1])), why


def _crop(train: AnnotationTable, resize: Resize) -> Size:
    large = np.percentile(object_shapes(train, resize.content).max(axis=1), 100 - TAIL)
    side = max(SMALLEST_CROP, _whole_cells(CROP_OVER_OBJECT * large))
    width, height = _typical_input(train, resize)
    return min(side, width), min(side, height)


def _plan_scoring(config: Config, cost: float) -> Config:
    """Space out validations that are costly. `cost` is the pixels of a validation over those of an epoch."""
    every = math.ceil(cost / SCORED_SHARE)
    if config.eval.every is None and every > max(1, (config.train.epochs or 0) / MAX_VALIDATIONS):
        config = config.replace("eval", every=every)
    return config


def _crop_share(config: Config, train: AnnotationTable) -> float:
    """The share of a typical image that one crop of it shows."""
    if config.augment.crop is None or config.augment.crop == "auto":
        return 1.0
    whole = _typical_input(train, Resize(config.data.size, "fit"))
    return math.prod(as_pair(config.augment.crop)) / math.prod(whole)


def _typical_input(train: AnnotationTable, resize: Resize) -> Size:
    """The input's size for the image of middle shape."""
    middle = np.argsort(train.sizes[:, 0] / train.sizes[:, 1], kind="stable")[len(train) // 2]
    width, height = resize.content(train.size(middle))
    return max(width, SIDES[0]), max(height, SIDES[0])


def _average_shape(train: AnnotationTable, longer_side: int, is_stretched: bool) -> Size:
    """One size of about the images' average shape, with the area that they have at `longer_side`."""
    aspect = math.exp(np.log(train.sizes[:, 0] / train.sizes[:, 1]).mean())
    if is_stretched and 1 / NEARLY_SQUARE < aspect < NEARLY_SQUARE:
        aspect = 1.0
    side = longer_side / math.sqrt(_elongation(train))
    return _whole_cells(side * math.sqrt(aspect)), _whole_cells(side / math.sqrt(aspect))


def _elongation(train: AnnotationTable) -> float:
    """A typical image's longer side over its shorter one."""
    return float(np.median(train.sizes.max(axis=1) / train.sizes.min(axis=1)))


def _whole_cells(pixels: float) -> int:
    return max(SIDES[0], STRIDE * round(pixels / STRIDE))
