"""Losses, transforms, a backbone, a branch, data and a callback, passed from outside the package."""

import signal

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision.ops import box_iou, generalized_box_iou_loss

import detect
from detect.cli import main
from detect.data.dataset import load_dataset
from detect.errors import DetectError
from detect.loading.augment import A
from detect.losses import QualityFocalLoss, SoftmaxFocalLoss
from detect.modeling.branch import Branch
from detect.modeling.heads import per_anchor
from detect.utils.images import read_image
from tests.api.test_train import rows, weights_in


class IoUBranch(Branch):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 1, 3, padding=1)

    def forward(self, maps):
        return per_anchor([self.conv(level) for level in maps], 1)

    def loss(self, output, targets, boxes):
        ious = box_iou(boxes.detach(), targets.boxes).diagonal()
        return F.binary_cross_entropy_with_logits(targets.at_positives(output)[:, 0], ious, reduction="sum")

    def rescore(self, scores, output):
        return (scores * output.sigmoid()).sqrt()


class Stages(nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [(nn.Conv2d(16 if stage else 3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()) for stage in range(5)]
        self.stages = nn.ModuleList(nn.Sequential(*block) for block in blocks)

    def forward(self, images):
        return [images := stage(images) for stage in self.stages]


def giou(predicted, true):
    return generalized_box_iou_loss(predicted, true, reduction="sum")


def items(table, form=lambda path: path):
    names = np.array(table.classes)
    rows = [table.rows(index) for index in range(len(table))]
    return [(form(table.path(index)), table.boxes[at], names[table.labels[at]]) for index, at in enumerate(rows)]


@pytest.fixture(scope="module")
def keys(tiny):
    return {**tiny, "train.epochs": 2}


@pytest.fixture(scope="module")
def plain(keys, tmp_path_factory):
    return weights_in(detect.train(None, {**keys, "output": tmp_path_factory.mktemp("plain")}).output / "last.pt")


def test_an_iou_branch_is_trained_logged_reported_and_used(keys, shapes, tmp_path):
    result = detect.train(None, {**keys, "train.epochs": 6, "output": tmp_path}, branches={"iou": IoUBranch()})
    first, *_, last = rows(tmp_path)
    assert last["iou_loss"] != first["iou_loss"] and last["val_iou_loss"] > 0
    assert last["loss"] == pytest.approx(sum(last[f"{name}_loss"] for name in ("class", "box", "dfl", "iou")))
    assert "<figcaption>iou_loss</figcaption>" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert detect.evaluate(result.checkpoint, {"device": "cpu"}, branches={"iou": IoUBranch()}).map == result.map > 0

    detector = detect.Detector.load(result.checkpoint, "cpu", branches={"iou": IoUBranch()})
    rescored = detector(shapes / "JPEGImages/val_0000.jpg", 0).scores[0]
    detector.model.network.branches["iou"].conv.bias -= 5
    assert detector(shapes / "JPEGImages/val_0000.jpg", 0).scores[0] < rescored / 2


def test_the_configs_own_losses_passed_by_hand_give_the_same_run_and_others_do_not(keys, plain, tmp_path):
    same = detect.train(None, {**keys, "output": tmp_path / "a"}, box_loss=giou, class_loss=QualityFocalLoss())
    assert torch.equal(weights_in(same.output / "last.pt"), plain)
    other = detect.train(None, {**keys, "output": tmp_path / "b"}, box_loss=lambda *boxes: 0 * giou(*boxes))
    assert rows(other.output)[-1]["box_loss"] == 0


def test_a_softmax_loss_brings_its_scheme(keys, tmp_path):
    result = detect.train(None, {**keys, "output": tmp_path}, class_loss=SoftmaxFocalLoss())
    assert detect.Detector.load(result.checkpoint, "cpu").model.network.class_head.width == 4


def test_transforms_run_after_the_recipes_and_may_change_the_size(keys, plain, tmp_path):
    augment = [A.RandomRotate90(p=1), A.RandomCrop(48, 40)]
    runs = [detect.train(None, {**keys, "output": tmp_path / name}, augment=augment) for name in "ab"]
    first, second = (weights_in(run.output / "last.pt") for run in runs)
    assert torch.equal(first, second) and not torch.equal(first, plain)


FORMS = {
    "paths": str,
    "PIL": Image.open,
    "arrays": lambda path: np.array(Image.open(path)),
    "tensors": lambda path: torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1) / 255,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_data_from_python_is_read_as_the_folder_is(shapes, form):
    folder = load_dataset(shapes)
    given = load_dataset(None, train_data=items(folder.train, form), val_data=items(folder.val, form))
    for ours, theirs in ((given.train, folder.train), (given.val, folder.val)):
        order = np.argsort([int(name.partition("[")[2][:-1]) for name in ours.names.tolist()])
        ours = ours.select(order)
        assert (ours.classes, ours.boxes.tolist()) == (theirs.classes, theirs.boxes.tolist())
        np.testing.assert_array_equal(read_image(ours.image(5)), read_image(theirs.image(5)))


def test_a_dataset_trains_with_a_made_split_and_resumes_with_every_part(keys, shapes, tmp_path):
    data = torch.utils.data.ConcatDataset(
        [items(table, FORMS["tensors"]) for table in load_dataset(shapes).splits.values()]
    )
    parts = {"train_data": data, "backbone": Stages(), "box_loss": giou, "augment": [A.Blur()]}
    keys = {**keys, "train.epochs": 8, "data.workers": 1}
    seen = []
    alone = detect.train("demo.yaml", {**keys, "output": tmp_path / "alone"}, on_epoch=seen.append, **parts)
    assert seen == rows(alone.output) and alone.results["images"] == 7 and alone.map > 0

    with pytest.raises(KeyboardInterrupt):
        stop = lambda row: signal.raise_signal(signal.SIGINT) if row["epoch"] == 2 else None  # noqa: E731
        detect.train("demo.yaml", {**keys, "output": tmp_path / "run"}, on_epoch=stop, **parts)
    with pytest.raises(DetectError, match="was given box_loss=, augment= from Python"):
        detect.resume(tmp_path / "run", train_data=data, backbone=Stages())
    with pytest.raises(DetectError, match="was not given class_loss="):
        detect.resume(tmp_path / "run", class_loss=QualityFocalLoss(), **parts)
    resumed = detect.resume(tmp_path / "run", **parts)
    assert torch.equal(weights_in(resumed.checkpoint), weights_in(alone.checkpoint))

    assert main(["train", "--cfg", str(tmp_path / "run/config.yaml")]) == 2
    with pytest.raises(DetectError, match="was given backbone="):
        detect.Detector.load(resumed.checkpoint)
    for _ in range(2):  # Loading must leave the user's module as it was.
        assert len(detect.Detector.load(resumed.checkpoint, "cpu", backbone=parts["backbone"])(data[0][0], 0))
    stored = torch.load(resumed.checkpoint, weights_only=True)["config"]["user_parts"]
    assert stored == ["box_loss", "augment", "backbone", "train_data"]


def test_validation_data_from_python_beside_a_folder(keys, shapes, tmp_path):
    val = items(load_dataset(shapes).val, FORMS["arrays"])[:5]
    assert detect.train(None, {**keys, "output": tmp_path}, val_data=val).results["images"] == 5


class Shifting(list):
    def __getitem__(self, index):
        image, boxes, names = super().__getitem__(index)
        boxes += 1
        return image, boxes, names


IMAGE = np.zeros((64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"train_data": iter([])}, "with a length"),
        ({"train_data": [(IMAGE, {"boxes": []})]}, r"train_data\[0\] must be \(image"),
        ({"train_data": [(IMAGE, [[1, 2, 30, 40]], ["a", "b"])]}, r"boxes must be \[2, 4\]"),
        ({"train_data": Shifting([(IMAGE, np.array([[1, 2, 30, 40]]), ["a"])])}, "other boxes each time"),
        ({"backbone": nn.Identity()}, "must return a list"),
        ({"augment": [lambda image: image]}, "albumentations transforms"),
        ({"augment": [A.Normalize()]}, "must leave uint8"),
        ({"box_loss": generalized_box_iou_loss}, "box_loss must be one summed number"),
        ({"class_loss": nn.Linear(1, 1)}, "weights to learn"),
        ({"branches": {"box": IoUBranch()}}, "a word other than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_part_that_cannot_work_is_named(keys, tmp_path, parts, cause):
    with pytest.raises((DetectError, ValueError), match=cause):
        detect.train(None, {**keys, "output": tmp_path}, **parts)
