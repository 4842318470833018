"""Showing rare classes more often, since each class counts the same in the score however few its objects are."""

import numpy as np

from detect.structures.table import AnnotationTable

COMMON_SHARE = 0.5  # A class that is in this share of the images, or more, needs no help.


def repeat_factors(table: AnnotationTable) -> np.ndarray:
    """[N] how often to draw each image, by its rarest class: LVIS's repeat factor sampling (Gupta et al., 2019)."""
    classes = len(table.classes)
    images, labels = np.divmod(np.unique(table.owners() * classes + table.labels), classes)
    shares = np.bincount(labels, minlength=classes) / len(table)
    factors = np.ones(len(table))
    np.maximum.at(factors, images, np.sqrt(COMMON_SHARE / shares[labels]))
    return factors


def crop_weights(table: AnnotationTable) -> np.ndarray:
    """[M] how much each box draws a crop to itself, beside the others in its image."""
    return np.bincount(table.labels)[table.labels] ** -0.5


def draw_evenly(factors: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """[N] shuffled indices, each as often as its share of [N] `factors` says, rounded up or down at random."""
    marks = (np.arange(len(factors)) + random.random()) * factors.mean()
    return random.permutation(np.searchsorted(factors.cumsum()[:-1], marks, side="right"))
