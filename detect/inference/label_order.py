"""The order in which to label photos: those that the model is unsure of, and that are unlike one another, first."""

import cv2
import numpy as np

from detect.utils.images import read_reduced

_SIDE = 8  # of the thumbnails that photos are compared by
_MOST_SPREAD = 1000  # photos that are chosen one by one. Each choice looks at all the others.


def doubt(scores: np.ndarray, threshold: float) -> float:
    """How unsure an image's [D] `scores` are. One on the threshold counts fully, and many count less than their sum."""
    width = max(min(threshold, 1 - threshold) / 2, 0.01)
    nearness = np.exp(-(((scores - threshold) / width) ** 2))
    return float(np.log1p(nearness.sum()))


def looks(image: object) -> np.ndarray:
    """A few numbers that are nearly the same for nearly the same photo."""
    pixels, _ = read_reduced(image, (_SIDE, _SIDE))  # type: ignore[arg-type]
    return cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).ravel()


def label_order(doubts: np.ndarray, features: np.ndarray) -> list[int]:
    """Order N photos by their [N] `doubts` times the distance of their [N, F] `features` from those before them."""
    features, doubts = features.astype(np.float32), doubts + 0.1  # The model may see nothing in what it never met.
    lengths = (features**2).sum(axis=1)
    squared = np.full(len(doubts), max(4 * features.var(axis=0).sum(), 1))  # further than this is simply different
    chosen = []
    for _ in range(min(len(doubts), _MOST_SPREAD)):
        chosen.append(best := int(np.argmax(doubts * np.sqrt(squared))))
        squared = np.minimum(squared, lengths + lengths[best] - 2 * (features @ features[best])).clip(min=1)
        doubts[best] = -1
    rest = np.argsort(-doubts * np.sqrt(squared), kind="stable")[: len(doubts) - len(chosen)]
    return chosen + rest.tolist()
