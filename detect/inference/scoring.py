"""Scoring an exported model on labelled images."""

from detect.evaluation import Detections
from detect.inference.onnx_model import OnnxModel
from detect.loading.inputs import in_batches, prepare
from detect.structures.table import AnnotationTable
from detect.utils.terminal import track


def detections_on(model: OnnxModel, truth: AnnotationTable, score_threshold: float) -> Detections:
    """What `model` finds in each image of `truth`."""
    indices = track(range(len(truth)), "scoring", len(truth))
    batches = in_batches(lambda index: prepare(truth.image(index), model.resize), indices, model.batch_size)
    return Detections.of_images(
        range(len(truth)), [each for batch in batches for each in model.find(batch, score_threshold)]
    )
