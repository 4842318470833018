"""Every setting, with its type, its default and one line of help."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from detect.errors import DetectError
from detect.structures.anchor_shapes import Shapes, retinanet_shapes, ssd_shapes
from detect.utils.pixels import PixelRange


def _as_list(value: Any) -> list[str]:
    if value is None:
        return []
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item) if isinstance(item, Path) else item for item in values]


def _expand_home(path: Path) -> Path:
    try:
        return path.expanduser()
    except RuntimeError as error:
        raise ValueError("the home folder that it names does not exist") from error


def as_pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


READER_KEYS = {"format", "missing_labels", "skip_unreadable", "rename", "classes"}
USUAL_SIDE = 320  # what data.image_size=auto means where there is no data to settle it
UserPath = Annotated[Path, AfterValidator(_expand_home)]
Sources = Annotated[list[str], BeforeValidator(_as_list)]
Name = Annotated[str, Field(pattern=r"\S")]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Side = Annotated[int, Field(ge=64, le=8192)]
Positives = Annotated[list[Positive], Field(min_length=1, max_length=16)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class DataConfig(Section):
    root: UserPath | None = None
    """The data set's folder."""
    train: Sources = []
    """Training sources under the root: VOC split files, files of labels or image folders. Empty: found."""
    val: Sources = []
    """Validation sources, likewise. Empty: found, or else split off from the training images."""
    val_share: Annotated[float, Field(gt=0, le=0.5)] = 0.2
    """The share of the images to split off, up to 5,000 of them, if there is no validation split."""
    rename: dict[Name, Name] = {}
    """New names for classes, such as {puppy: dog, hound: dog}. Classes that get one name are merged."""
    classes: Annotated[list[Name], BeforeValidator(_as_list)] = []
    """The classes to keep, by their names after rename. The others' objects become background. Empty: all."""
    format: Literal["auto", "voc", "coco", "yolo", "labelme", "cvat", "csv"] = "auto"
    """Which labels to read, in a folder that holds several kinds."""
    missing_labels: Literal["auto", "background", "skip"] = "auto"
    """A YOLO image with no label file. auto: background, unless more than half of its split's images have none."""
    skip_unreadable: bool = False
    """Go on without the listed images that are absent or cannot be decoded, and count them."""
    if_missing: Literal["error", "download_voc", "generate_shapes"] = "error"
    """What to do when the data is absent. Setting data.root puts this back to error."""
    image_size: Literal["auto"] | Side | tuple[Side, Side] = "auto"
    """The side, or the [width, height], in pixels that each image is resized into. auto: from the objects' sizes."""
    resize: Literal["auto", "fit", "stretch", "pad"] = "auto"
    """fit keeps each image's shape; pad also fills the rest; stretch does not keep it. auto: fit if crops are used."""
    typical_side: Count | None = None
    """The longer side of a typical training image, which is the default size of a tile. A run sets this itself."""
    pixel_range: Literal["auto", "per_image", "format_1"] | tuple[float, float] = "auto"
    """[black, white] in images deeper than 8 bits. auto: from the training images. per_image: by each one's peak."""
    use_difficult: bool = True
    """Train on boxes marked difficult. If false, they count as neither object nor background."""
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    """Loader processes for each training process. null: chosen from the free cores."""
    cache_gb: NonNegative = 1.0
    """Memory for decoded training images, over all loader workers. It changes the speed and not the result."""

    @model_validator(mode="after")
    def _range_in_order(self) -> "DataConfig":
        if isinstance(self.pixel_range, tuple) and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("data.pixel_range must be [black, white], with black the lower")
        return self

    @property
    def reader_options(self) -> dict[str, Any]:
        """The keys that say how labels are read, as `open_reader` takes them."""
        return self.model_dump(include=READER_KEYS - {"classes"}) | {"select": self.classes}

    @property
    def dataset_options(self) -> dict[str, Any]:
        """All the keys that say which images and boxes a run has, as `load_dataset` takes them."""
        return self.model_dump(include={"train", "val", "val_share", "pixel_range"}) | self.reader_options

    @property
    def settled_pixel_range(self) -> PixelRange:
        """The pixel range, for a job with no training images to settle `auto` from."""
        return "per_image" if self.pixel_range == "auto" else self.pixel_range

    @property
    def resize_options(self) -> dict[str, Any]:
        """The keys that say how an image becomes the network's input, as `Resize` takes them."""
        mode = "stretch" if self.resize == "auto" else self.resize
        return {"size": self.size, "mode": mode, "pixel_range": self.settled_pixel_range}

    @property
    def folder(self) -> Path:
        """The root, for a job that cannot do without one."""
        if self.root is None:
            raise DetectError("Say where the data is, with data.root=FOLDER; or name a recipe, as in --cfg demo.yaml.")
        return self.root

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) that images are resized into."""
        return as_pair(USUAL_SIDE if self.image_size == "auto" else self.image_size)


class AugmentConfig(Section):
    crop: Literal["auto"] | Side | tuple[Side, Side] | None = "auto"
    """The side, or the [width, height], of the part of an image that a step trains on. null: all. auto: as planned."""
    crops_per_image: Count | None = None
    """Crops that are cut from an image each time that it is read. null: 4 for many large images, or else 1."""
    flip: Share = 0.5
    """Chance of a left-right flip."""
    vertical_flip: Share = 0.0
    """Chance of an upside-down flip."""
    scale: Annotated[float, Field(ge=1, le=8)] = 1.5
    """Zoom in or out by up to this factor, then crop or pad at a random place. 1 turns it off."""
    color: Share = 0.2
    """Strength of the changes to brightness, contrast, saturation and hue. 0 turns them off."""


class ModelConfig(Section):
    backbone: str = "convnext_atto"
    """Any timm model with features at strides 8, 16 and 32, or any plain ViT of timm's."""
    pretrained: bool = True
    """Start the backbone from its ImageNet weights."""
    backbone_weights: UserPath | None = None
    """A local file of timm weights for the backbone, used in place of the hub's."""
    detail_weights: UserPath | None = None
    """With a plain ViT: a local file of timm weights for convnext_atto, which adds the fine detail."""
    init: Literal["starter"] | UserPath | None = "starter"
    """A checkpoint to start from, which sets the architecture. starter: the package's own, if it fits. null: none."""
    keep_classes: bool = False
    """With a checkpoint as model.init: also keep those of its classes that the data does not label."""
    neck: Literal["fpn", "ssd"] = "fpn"
    """A feature pyramid, or the backbone's own maps followed by strided convolutions."""
    head: Literal["retinanet", "ssd"] = "retinanet"
    """Towers shared by all levels, or one convolution a level."""
    channels: Annotated[int, Field(ge=16, le=2048, multiple_of=8)] = 64
    """Width of the neck's maps and of the towers."""
    tower_depth: Annotated[int, Field(ge=0, le=16)] = 1
    """Convolutions in each of the retinanet head's two towers."""
    norm: Literal["layer", "group"] = "layer"
    """The towers' normalisation: of each cell alone, which is the same in a crop as in a photo, or of a whole map."""
    box_coding: Literal["distribution", "deltas"] = "distribution"
    """The box head's outputs: a distribution for each edge, with a loss of its own, or R-CNN's four deltas."""

    @property
    def init_file(self) -> Path | None:
        """The user's own checkpoint to start from, if there is one."""
        return self.init if isinstance(self.init, Path) else None

    @property
    def starts_trained(self) -> bool:
        """Whether the backbone starts from weights worth keeping."""
        return bool(self.pretrained or self.backbone_weights or self.init_file)


def _by_kind(retinanet: Any, **others: Any) -> Any:
    """A default that follows anchors.kind."""
    return Field(default_factory=lambda keys: others.get(keys.get("kind", ""), retinanet))


def _by_optimizer(muon: Any, **others: Any) -> Any:
    """A default that follows train.optimizer."""
    return Field(default_factory=lambda keys: others.get(keys.get("optimizer", ""), muon))


class AnchorConfig(Section):
    kind: Literal["retinanet", "ssd", "single"] = "single"
    """Whose anchors; single is one square a cell, for matcher.kind=atss. It sets the defaults of the next keys."""
    sizes: Positives = _by_kind(
        [32.0, 64.0, 128.0, 256.0, 512.0],
        ssd=[30.0, 60.0, 111.0, 162.0, 213.0, 264.0, 315.0],
        single=[48.0, 96.0, 192.0, 384.0, 768.0],
    )
    """One size for each level, so this sets the number of levels. ssd takes one more, past the last level."""
    reference_size: Positive | None = _by_kind(384.0, ssd=300.0, single=None)
    """The input side that sizes are meant for; they are scaled to the real input. null: sizes are input pixels."""
    ratios: Positives = _by_kind([0.5, 1.0, 2.0], ssd=[0.5, 2.0, 1 / 3, 3.0], single=[1.0])
    """Heights over widths."""
    scales: Positives = _by_kind([1.0, 2 ** (1 / 3), 2 ** (2 / 3)], single=[1.0])
    """retinanet, single: multiples of each level's size."""
    per_cell: list[Annotated[int, Field(ge=2)]] = [4, 6, 6, 6, 4, 4]
    """ssd: anchors in a cell of each level: two squares, then the first of ratios."""
    variances: tuple[Positive, Positive] = _by_kind((1.0, 1.0), ssd=(0.1, 0.2), single=(0.25, 0.25))
    """Box coding divides centre offsets by the first and log sizes by the second."""
    strides: Literal["image", "image_floor"] | Positives = "image"
    """Cell spacing: the input over the map's size, that rounded down (torchvision), or pixels for each level."""
    offset: Share = 0.5
    """Where anchors sit in their cell: 0.5 is its centre, 0 its corner (torchvision)."""
    rounded: bool = False
    """retinanet: round anchors to whole pixels (torchvision)."""
    fit: bool = True
    """With matcher.kind=iou: fit sizes and ratios to the training boxes if these reach under 90% of them."""

    @model_validator(mode="after")
    def _lengths_agree(self) -> "AnchorConfig":
        levels = len(self.sizes) - (self.kind == "ssd")
        if levels < 3:
            raise ValueError("anchors.sizes must give at least three levels")
        if self.kind == "ssd" and len(self.per_cell) != levels:
            raise ValueError("anchors.sizes must be one longer than anchors.per_cell")
        if self.kind == "ssd" and max(self.per_cell) > len(self.ratios) + 2:
            raise ValueError("anchors.per_cell may be at most two more than the number of anchors.ratios")
        if isinstance(self.strides, list) and len(self.strides) != levels:
            raise ValueError(f"anchors.strides must have one number for each of the {levels} levels")
        return self

    def in_pixels(self, size: tuple[int, int]) -> "AnchorConfig":
        """The same anchors, with their sizes in the pixels of an input of (width, height) `size`."""
        scale = math.sqrt(size[0] * size[1]) / self.reference_size if self.reference_size else 1.0
        return self.model_copy(update={"sizes": [side * scale for side in self.sizes], "reference_size": None})

    def shapes(self, size: tuple[int, int]) -> Shapes:
        """Each level's anchor (width, height) pairs for an input of (width, height) `size`."""
        sizes = self.in_pixels(size).sizes
        if self.kind == "ssd":
            return ssd_shapes(sizes, self.ratios, self.per_cell)
        return retinanet_shapes(sizes, self.scales, self.ratios, self.rounded)


class MatcherConfig(Section):
    kind: Literal["iou", "atss"] = "atss"
    """Fixed IoU thresholds, or one for each object from its nearest anchors, which works with one anchor a cell."""
    background_iou: Share = 0.4
    """iou: an anchor that overlaps every object less than this is background."""
    positive_iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    """iou: an anchor that overlaps an object this much learns it. Between the two, it is ignored."""

    @model_validator(mode="after")
    def _in_order(self) -> "MatcherConfig":
        if self.background_iou > self.positive_iou:
            raise ValueError("matcher.background_iou must not be above matcher.positive_iou")
        return self


class LossConfig(Section):
    classification: Literal["sigmoid_focal", "quality_focal", "softmax_ce", "softmax_focal"] = "quality_focal"
    """The scheme: sigmoid_focal and quality_focal have one output a class, softmax one more for background."""
    box: Literal["log_cosh", "xtanh", "xsigmoid", "smooth_l1", "l1", "mse", "giou", "diou", "ciou"] = "giou"
    """The box loss."""
    gamma: NonNegative = 2.0
    """Focal losses: how strongly easy examples are played down."""
    alpha: Share | tuple[NonNegative, NonNegative] | None = 0.25
    """sigmoid_focal, softmax_focal: the positives' weight (negatives get 1 - alpha), a pair of both, or null."""
    neg_pos_ratio: Positive | None = 3.0
    """softmax_ce: hard negatives kept for each positive. null keeps all."""
    class_weights: dict[str, NonNegative] = {}
    """Weights by class name, such as {cat: 2}. Other classes weigh 1."""
    box_weight: NonNegative = 1.5
    """The box loss's weight beside the classification loss."""
    box_beta: Positive | None = None
    """The error at which log_cosh, xtanh, xsigmoid and smooth_l1 bend. null: 0.11 / anchors.variances[0]."""


class TrainConfig(Section):
    epochs: Count | None = None
    """Passes over the training images. null: as planned, from their number."""
    minutes: Positive | None = None
    """Minutes of training (validation not counted) that the schedule is fitted to. Overrides epochs."""
    batch_size: Annotated[int, Field(ge=1, le=65536)] = 8
    """Images in one optimiser step, over all processes."""
    balance_classes: bool = True
    """Draw the images of rare classes more often, and place crops round their objects more often."""
    accumulate: Count = 1
    """Split each step into this many parts: the same step in less memory."""
    optimizer: Literal["adamw", "muon", "sgd"] = "muon"
    """The optimiser. muon is Muon for the neck and the towers, and AdamW for the rest."""
    lr: Positive = _by_optimizer(5e-3, adamw=1e-3, sgd=1e-2)
    """The peak learning rate. The default is 0.005 with muon, 0.001 with adamw and 0.01 with sgd."""
    backbone_lr_scale: Positive = _by_optimizer(0.04, adamw=0.1, sgd=0.1)
    """A pretrained backbone's rate, as a share of lr: 0.04 with muon, or else 0.1. An untrained one gets it all."""
    freeze_to_stride: Annotated[int, Field(ge=0, le=32)] = 4
    """Freeze a pretrained backbone's layers as far as this stride; they cost the most time. 0: none. 32: all."""
    freeze_depthwise: bool = True
    """Freeze a pretrained backbone's depthwise filters. On a CPU they are few weights and much of the time."""
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Stochastic depth: the chance that an image skips the backbone's last block. Earlier blocks have less."""
    vit_blocks: Annotated[int, Field(ge=0)] = 0
    """How many of a pretrained plain ViT's last blocks learn. More than it has: its embeddings too."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 0.75
    """Each block of a pretrained plain ViT learns at this share of the next one's rate."""
    cache_tokens: bool = False
    """On a CPU, run a frozen plain ViT once on each training image, and move its tokens with the augmentation."""
    start_scale: Annotated[float, Field(ge=0.25, le=1)] = 0.5
    """Start on inputs this share of their full side, and grow them over three quarters of the run."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: NonNegative = _by_optimizer(0.05, sgd=1e-4)
    """Weight decay; with sgd the default is 0.0001. Biases and normalisation layers are spared."""
    warmup_steps: Annotated[int, Field(ge=0)] = 100
    """Steps over which the rate rises from zero; never more than a tenth of the run."""
    schedule: Literal["cosine", "trapezoid", "step"] = "trapezoid"
    """How the rate falls. trapezoid holds it for half the run, then takes it straight to zero."""
    decay_at: list[Share] = [2 / 3, 8 / 9]
    """step: the shares of the run at which the rate is divided by ten."""
    clip_grad_norm: Positive | None = 10.0
    """The largest gradient norm. null: no clipping."""
    freeze_norm: bool = False
    """Keep the backbone's batch norm as pretrained. If false, several GPUs synchronise it."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The network's precision in training. auto: the fastest that the hardware has."""
    save_minutes: NonNegative = 5.0
    """Save this often within an epoch too."""
    patience: Count | None = None
    """Stop early after this many validations without a better AP over IoU 0.5 to 0.95. null: never."""

    @model_validator(mode="after")
    def _parts_have_images(self) -> "TrainConfig":
        if self.accumulate > self.batch_size:
            raise ValueError("train.accumulate must not be above train.batch_size")
        return self


class EvalConfig(Section):
    metric: Literal["voc07", "voc12", "coco"] = "voc12"
    """11-point or all-point AP at IoU 0.5, or COCO's AP over IoU 0.5 to 0.95."""
    score_threshold: Share = 0.01
    """Detections under this score are dropped when scoring."""
    nms_iou: Share = 0.5
    """Of two boxes of one class that overlap more than this, the weaker is dropped."""
    box_voting: bool = True
    """Move each kept box to the weighted mean of the boxes of its class that overlap it."""
    tta: bool = False
    """Test-time augmentation: also search each image mirrored, shrunk and enlarged. It takes four times as long."""
    max_detections: Count = 100
    """Detections kept for an image. Raised when the data has more objects than this in one image."""
    top_k: Count = 1000
    """Candidates that each level passes to NMS; at least max_detections. Raised for crowded images."""
    batch_size: Count | None = None
    """Images scored at once by each process. null: 8, or 32 on a GPU, and fewer if they are large."""
    every: Count | None = None
    """Validate every this many epochs, and at the end. null: at most 20 times a run, and fewer if scoring is slow."""


class Config(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The same seed gives the same run."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps. auto: the best that is there."""
    output: UserPath | None = None
    """The run folder. null: runs/RECIPE, numbered if that is taken."""
    user_parts: list[str] = []
    """The parts that the run was passed from Python, such as box_loss. A run sets this itself."""
    data: DataConfig = DataConfig()
    augment: AugmentConfig = AugmentConfig()
    model: ModelConfig = ModelConfig()
    anchors: AnchorConfig = AnchorConfig()
    matcher: MatcherConfig = MatcherConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    eval: EvalConfig = EvalConfig()

    @property
    def training_size(self) -> tuple[int, int]:
        """The (width, height) of the network's input in training, once any progressive resizing is over."""
        crop = self.augment.crop
        return as_pair(crop) if self.data.resize == "fit" and crop is not None and crop != "auto" else self.data.size

    @property
    def augment_options(self) -> dict[str, Any]:
        """The keys that say how a training image is changed, as `Augment` takes them."""
        crop = self.training_size if self.data.resize == "fit" else None
        return self.augment.model_dump(exclude={"crops_per_image"}) | {"crop": crop}

    def replace(self, section: str, **values: Any) -> "Config":
        """A copy with some keys of one section changed. The values are trusted, not validated."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=values)})
