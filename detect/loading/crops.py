"""Choosing the part of an image to train on, so that small objects keep their size and a step stays cheap."""

import numpy as np

AROUND_AN_OBJECT = 0.7  # the share of crops
MIN_VISIBLE = 0.25  # the share of a box that must stay in view for it to be taught


def choose_window(
    shape: tuple[int, int],
    window: tuple[float, float],
    boxes: np.ndarray,
    random: np.random.Generator,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """int [4] xyxy of a (width, height) `window` in an image of (width, height) `shape`, cut to the image.

    Most windows hold one of the [M, 4] `boxes`, which are in the image's pixels. The rest fall anywhere, so that the
    background is learnt too. [M] `weights` make some boxes likelier than others.
    """
    sides = np.clip(np.round(window), 1, shape).astype(int)
    room = np.subtract(shape, sides)
    # Drawing from past the ends and then clipping shows the image's edges about as often as its middle.
    least, most = -sides / 4, room + sides / 4
    if len(boxes) and random.random() < AROUND_AN_OBJECT:
        box = boxes[random.choice(len(boxes), p=None if weights is None else weights / weights.sum())]
        least, most = np.sort([box[2:] - sides, box[:2]], axis=0)
    corner = random.uniform(least, most).round().clip(0, room).astype(int)
    return np.concatenate([corner, corner + sides])


def place_crop(
    shape: tuple[int, int],
    whole: tuple[int, int],
    size: tuple[int, int],
    fractions: np.ndarray,
    rows: np.ndarray,
    is_region: np.ndarray | None,
    random: np.random.Generator,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, tuple[int, int], np.ndarray, np.ndarray]:
    """Choose what fills `size` once an image of `shape` is scaled to `whole`. Only that part then needs resampling.

    `fractions` are the [M, 4] boxes in fractions of the image, and `rows` those of them that count. An ignored region,
    by [M] `is_region`, is kept however little of it shows, or a crop from inside a crowd would be taught as background.
    [M] `weights` are those of `choose_window`.

    Returns the part as xyxy, its size when scaled, the [M, 4] boxes in fractions of it, and the rows still in view.
    """
    scales, boxes = np.divide(whole, shape), fractions * np.tile(shape, 2)
    window = choose_window(shape, tuple(size / scales), boxes[rows], random, None if weights is None else weights[rows])
    corner, sides = window[:2], window[2:] - window[:2]
    moved = (boxes - np.tile(corner, 2)) / np.tile(sides, 2)
    clipped = moved.clip(0, 1).astype(np.float32)
    least_share = MIN_VISIBLE if is_region is None else np.where(is_region[rows], 0, MIN_VISIBLE)
    visible = _areas(clipped[rows]) > least_share * _areas(moved[rows])
    width, height = np.where(np.less(sides, shape), size, np.minimum(whole, size)).tolist()
    return window, (width, height), clipped, rows[visible]


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
