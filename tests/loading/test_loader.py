import multiprocessing
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image

from detect.api.job import build_step
from detect.build import build_batches, build_network
from detect.config import load_config
from detect.data.dataset import load_dataset
from detect.errors import DetectError
from detect.loading.augment import Augment
from detect.loading.loader import BatchRequest, StepSampler, TrainingBatches, open_loader
from detect.loading.resize import Resize
from tests.data.writers import coco, coco_dict, voc, voc_xml, whole, write

BOX = np.array([[60, 30, 120, 70]], np.float32)


def photo():
    image = np.zeros((100, 200, 3), np.uint8)
    image[30:70, 60:120] = 255
    return image


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("size", [(96, 96), (128, 64), (64, 160)])
def test_boxes_follow_their_pixels(size, pad):
    augment = Augment(Resize(size, "pad" if pad else "stretch"), vertical_flip=0.5, scale=2, color=0)
    seen = set()
    for seed in range(30):
        image, boxes, rows, _ = augment(photo(), (200, 100), BOX, seed)
        assert image.shape == (size[1], size[0], 3)
        if len(rows):
            ys, xs = np.nonzero(image[..., 0] > 127)
            np.testing.assert_allclose(boxes[0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.01)
            seen.add(tuple(boxes[0]))
    assert len(seen) > 20


@pytest.mark.parametrize("pad", [False, True])
def test_with_everything_off_training_sees_what_prediction_sees(pad):
    resize = Resize((100, 100), "pad" if pad else "stretch")
    image, boxes, _, _ = Augment(resize, flip=0, scale=1, color=0)(photo(), (200, 100), BOX, 3)
    np.testing.assert_array_equal(image, resize(photo(), (200, 100)))
    np.testing.assert_allclose(boxes, [[30, 15, 60, 35] if pad else [30, 30, 60, 70]], atol=1e-3)


def test_no_boxes_and_boxes_a_hair_outside():
    augment = Augment(Resize((64, 64)), scale=1)
    assert augment(photo(), (200, 100), BOX[:0], 0)[1].shape == (0, 4)
    boxes = np.array([[300, 0, 310, 10], [-1e-3, 0, 200.001, 100]], np.float32)
    assert augment(photo(), (200, 100), boxes, 0)[2].tolist() == [1]


def draws(plan, parts):
    return [draw for part in islice(plan, parts) for draw in part.draws]


def test_an_epoch_has_every_image_and_only_full_steps():
    first, second = np.split(np.array(draws(StepSampler(9, 4, seed=0), 6)), 2)
    assert set(first[:, 0]) == set(second[:, 0]) == set(range(9))
    assert first[:, 0].tolist() != second[:, 0].tolist()
    assert len({*first[:, 1], *second[:, 1]}) == 24


def test_a_step_has_the_same_draws_however_it_is_split_or_reached():
    whole = draws(StepSampler(20, 7, seed=1), 5)[-7:]
    shares = [draws(StepSampler(20, 7, 1, parts=2, rank=rank, world_size=2, start=(1, 1)), 2) for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == sorted(whole)


def first_batches(root, workers, seed=0):
    table = load_dataset(root).train.for_training()
    with open_loader(
        TrainingBatches(table, Augment(Resize((64, 64)))), StepSampler(len(table), 8, seed), workers
    ) as loader:
        return list(islice(loader, 4))


@pytest.fixture
def spawned_workers():
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(before, force=True)


def test_spawned_workers_give_the_same_batches(shapes, spawned_workers):
    alone = first_batches(shapes, 0)
    for ours, theirs in zip(alone, first_batches(shapes, 1), strict=True):
        assert torch.equal(ours.images, theirs.images)
        assert torch.equal(ours.truth.boxes, theirs.truth.boxes)
    assert not torch.equal(alone[0].images, first_batches(shapes, 0, seed=1)[0].images)


def test_an_image_that_breaks_is_named_and_a_lost_folder_is_an_error(shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "copy")
    table = load_dataset(root).train.for_training()
    batches = TrainingBatches(table, Augment(Resize((64, 64))))
    table.path(3).write_bytes(b"no image")
    batch = batches[BatchRequest([(3, 0), (7, 0)])]
    assert batch.indices == [4, 7]
    assert table.path(3).name in batch.unreadable[0]
    shutil.rmtree(root)
    with (
        open_loader(batches, StepSampler(len(table), 2, 0), 0) as loader,
        pytest.raises(DetectError, match="cannot be read"),
    ):
        next(loader)


def test_the_cache_keeps_to_its_cap_and_changes_no_batch(shapes):
    table, augment = load_dataset(shapes).train.for_training(), Augment(Resize((64, 64)), scale=1)
    plain, cached = TrainingBatches(table, augment), TrainingBatches(table, augment, cache_bytes=5.5 * 64 * 64 * 3)
    for draws in islice(StepSampler(len(table), 11, seed=0), 6):
        assert torch.equal(cached[draws].images, plain[draws].images)
    assert (len(plain.cache), len(cached.cache)) == (0, 5)


@pytest.mark.parametrize("assigner", ["iou", "atss"])
@pytest.mark.parametrize("flag", ["crowd", "difficult, left out", "difficult, used"])
def test_crowds_and_left_out_difficult_boxes_are_neither_object_nor_background(tiny, tmp_path, assigner, flag):
    split = {"a": [("dog", 2, 2, 30, 30), ("dog", 40, 0, 100, 80)]}
    if flag == "crowd":
        file = coco_dict(split)
        file["annotations"][1]["iscrowd"] = 1
        coco(tmp_path, split, content=file)
    else:
        voc(tmp_path, split)
        write(tmp_path / "a.xml", "<difficult>1".join(voc_xml(split["a"]).rsplit("<difficult>0", 1)))
    keys = {
        "augment": {"flip": 0, "scale": 1},
        "data.use_difficult": flag == "difficult, used",
        "matcher.kind": assigner,
    }
    config = load_config(overrides=tiny | keys)
    batch = build_batches(config, whole(tmp_path).for_training())[BatchRequest([(0, 0)])]
    step = build_step(config, build_network(config, ["dog"]), torch.device("cpu"))
    anchors = step.network.anchors()
    logits = torch.zeros(1, len(anchors.boxes), 1, requires_grad=True)
    outputs = {"logits": logits, "deltas": torch.zeros(1, len(anchors.boxes), step.network.box_head.width)}
    targets = step.criterion.assign(anchors, batch.truth)
    step.criterion(outputs, targets)["class_loss"].backward()

    taught, inside = logits.grad.flatten() != 0, anchors.boxes[:, 0] >= 26  # The second box starts at 25.6.
    inside &= (anchors.boxes[:, 1] >= 0) & (anchors.boxes[:, 2:] <= 64).all(1)
    assert inside.sum() > 10 and taught[anchors.boxes[:, 2] < 26].all()
    assert taught[inside].all() if flag == "difficult, used" else not taught[inside].any()
    assert len(targets.boxes.unique(dim=0)) == (2 if flag == "difficult, used" else 1)


def test_repeated_draws_see_every_image_and_decode_it_once(shapes, monkeypatch):
    sampler = StepSampler(images=16, batch_size=8, seed=0, repeats=4)
    cycle = draws(sampler, 4 * sampler.steps)
    assert sorted(index for index, _ in cycle) == sorted([*range(16)] * 4)
    assert len({seed for _, seed in cycle}) == 64

    batches, reads = TrainingBatches(load_dataset(shapes).trainable, Augment(Resize((64, 64)))), []
    read = batches.augment.read
    monkeypatch.setattr(batches.augment, "read", lambda *given: reads.append(given) or read(*given))
    together = batches[BatchRequest(cycle[:8])]
    assert len(reads) == 2
    assert torch.equal(together.images, torch.cat([batches[BatchRequest([draw])].images for draw in cycle[:8]]))


def test_a_large_png_is_kept_at_about_the_size_that_training_needs(tmp_path):
    Image.new("RGB", (1600, 1200)).save(tmp_path / "large.png")
    pixels, original = Augment(Resize((64, 64)), scale=1.5).read(tmp_path / "large.png", (1600, 1200))
    assert original == (1600, 1200) and all(96 <= side <= 192 for side in pixels.shape[:2])
