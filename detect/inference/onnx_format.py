"""What an exported file holds beside its graph, and its built-in threshold. docs/export.md describes both."""

import json
from typing import Annotated, Literal

import msgspec

from detect.errors import DetectError
from detect.loading.resize import Resize

VERSION = 1  # of the inputs, the outputs and the metadata
THRESHOLD = "score_threshold"  # the name of the graph's constant

Side = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class Metadata(msgspec.Struct, frozen=True, kw_only=True):
    """A key with a default is absent from the files of earlier releases."""

    format_version: int
    classes: list[str]
    input_size: tuple[Side, Side]
    pad: bool
    nms: bool
    score_threshold: Share
    nms_iou: Share
    pixel_range: tuple[float, float] | None = None
    any_size: bool = False  # whether the graph takes each image at a size of its own, as data.resize=fit gives it
    max_detections: Count = 100
    candidates: Count = 5000  # the most that NMS is given
    box_voting: bool = False
    typical_side: Count | None = None
    metric: Literal["voc07", "voc12", "coco"] = "voc12"
    int8: bool = False
    image_digests: dict[str, str] = {}  # see `SplitRecord.digests`

    @property
    def resize(self) -> Resize:
        mode: Literal["fit", "pad", "stretch"] = "fit" if self.any_size else "pad" if self.pad else "stretch"
        return Resize(self.input_size, mode, self.pixel_range or "per_image")

    def to_texts(self) -> dict[str, str]:
        return {key: json.dumps(value) for key, value in msgspec.structs.asdict(self).items()}

    @staticmethod
    def from_texts(texts: dict[str, str], name: str) -> "Metadata":
        """Read the metadata of the file that is called `name` in messages."""
        try:
            values = {key: json.loads(texts[key]) for key in Metadata.__struct_fields__ if key in texts}
            if values.get("format_version", 0) > VERSION:
                raise DetectError(f"{name} was exported by a later release. Upgrade detect to open it.")
            return msgspec.convert(values, Metadata)
        except (ValueError, TypeError) as error:
            raise DetectError(f"{name} is an ONNX model, but not as `detect export` writes it: {error}.") from None


def with_threshold(content: bytes, threshold: float) -> bytes:
    """The same graph with another threshold built in."""
    try:
        import onnx  # It takes longer to import than a first prediction does.
    except ImportError:
        raise DetectError("A threshold under the exported one needs onnx. Install with: pip install onnx") from None

    model = onnx.load_from_string(content)
    for each in model.graph.initializer:
        if each.name == THRESHOLD:
            each.CopyFrom(onnx.helper.make_tensor(THRESHOLD, onnx.TensorProto.FLOAT, [], [threshold]))
            return model.SerializeToString()
    raise DetectError("This model has been changed since its export, and its threshold can no longer be lowered.")
