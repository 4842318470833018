import math
import re

import numpy as np
import pytest
import torch

from detect.build import scoring_batch_size
from detect.config import load_config
from detect.loading.plan import make_plan
from detect.loading.resize import Resize
from detect.structures.table import AnnotationTable


def table(size, box, images=100):
    sizes = [size] * images if isinstance(size, tuple) else size * (images // len(size))
    return AnnotationTable.from_boxes(["a"], sizes, [[[1, 1, 1 + box[0], 1 + box[1]]]] * images, [[0]] * images)


def planned(data, any_size=True, **keys):
    config = load_config(overrides={key.replace("__", "."): value for key, value in keys.items()})
    return make_plan(config, data, 25, any_size).config


@pytest.mark.parametrize(
    ("size", "box", "resize", "image_size"),
    [
        ((4000, 3000), (900, 800), "stretch", (320, 320)),  # large objects need few pixels
        ([(4000, 3000), (3000, 4000)], (900, 800), "stretch", (320, 320)),
        ((96, 96), (60, 60), "stretch", (192, 192)),  # not enlarged without limit
        ((1600, 800), (200, 200), "stretch", (448, 224)),  # not squashed square
        ((4000, 3000), (50, 50), "fit", (1280, 1280)),  # 50 pixels become 16
        ((1600, 1200), (4, 4), "fit", (2048, 2048)),
        ((4000, 3000), (10, 10), "fit", (4000, 4000)),  # a large photo is not enlarged
        ((20000, 15000), (10, 10), "fit", (8192, 8192)),
        ((128, 128), (100, 4), "stretch", (256, 256)),  # thin objects are enlarged, within a limit
    ],
)
def test_the_scale_follows_the_objects(size, box, resize, image_size):
    config = planned(table(size, box))
    assert (config.data.resize, config.data.size) == (resize, image_size)
    assert (config.augment.crop is not None) == (resize == "fit")


def test_any_plan_is_valid_cheap_and_settled():
    random = np.random.default_rng(0)
    for _ in range(200):
        size = tuple(np.exp(random.uniform(3, 9, 2)).astype(int).tolist())
        box = np.maximum(2, (np.array(size) - 2) * np.exp(random.uniform(-5, 0, 2)))
        data = table(size, box, images=int(random.integers(1, 40)))
        config = planned(data)
        stored = load_config(stored=[("", config.model_dump(mode="json"))])
        assert make_plan(stored, data, 25) == (stored, [])
        assert math.prod(config.training_size) <= 2 * 512**2
        assert all(side % 32 == 0 for side in config.training_size)
        if config.augment.crop:
            content = Resize(**config.data.resize_options).content(size)
            assert (box * content / size <= np.array(config.training_size) + 0.01).all()


@pytest.mark.parametrize(("side", "on_cpu", "on_gpu"), [(256, 8, 32), (448, 8, 16), (1024, 3, 3), (4096, 1, 1)])
def test_fewer_large_images_are_scored_at_once(side, on_cpu, on_gpu):
    config = load_config(None, {"data.image_size": side})
    assert [scoring_batch_size(config, torch.device(kind)) for kind in ("cpu", "cuda")] == [on_cpu, on_gpu]


def test_a_key_that_is_set_wins():
    small = table((4000, 3000), (50, 50))
    config = planned(small, data__image_size=800, augment__crop=128, train__epochs=2, eval__every=1, eval__batch_size=8)
    assert (config.data.size, config.training_size, config.train.epochs) == ((800, 800), (128, 128), 2)
    assert (config.eval.every, scoring_batch_size(config, torch.device("cpu"))) == (1, 8)
    assert planned(small, data__resize="pad").training_size == (1280, 960)
    assert planned(small, augment__crop=None).training_size == (1120, 1120)  # about the same area
    assert planned(small, train__minutes=1).train.epochs is None
    assert planned(table((640, 480), (200, 200)), data__image_size=256).training_size == (256, 256)


def test_a_network_of_one_size_sees_whole_images():
    small = table((4000, 3000), (50, 50))
    for config in (planned(small, any_size=False), planned(small, model__neck="ssd")):
        assert (config.data.resize, config.training_size) == ("stretch", (320, 320))


def test_few_images_get_enough_steps():
    large, small = (900, 800), (50, 50)
    epochs = {
        images: [planned(table((4000, 3000), box, images)).train.epochs for box in (large, small)]
        for images in (32, 400, 1000, 4000)
    }
    assert epochs == {32: [200, 750], 400: [36, 72], 1000: [32, 48], 4000: [20, 20]}


def test_validations_with_many_views_are_spaced_out():
    data = table((4000, 3000), (900, 800), 400)
    assert (planned(data).eval.every, planned(data, eval__tta=True).eval.every) == (None, 2)


def test_many_large_photos_give_several_crops_at_a_reading():
    def crops(box, images, **keys):
        return planned(table((4000, 3000), box, images), **keys).augment.crops_per_image

    assert crops((20, 20), 500) == 4
    assert crops((20, 20), 10) == crops((900, 800), 5000) == crops((20, 20), 500, augment__crops_per_image=1) == 1


def test_the_minutes_follow_the_work_and_are_given_only_for_the_default_network():
    def minutes(images, **keys):
        reasons = make_plan(load_config(overrides=keys), table((640, 480), (200, 200), images), 25).reasons
        return [int(found) for found in re.findall(r"about (\d+) min", reasons[-1])]

    assert minutes(8000)[0] == pytest.approx(2 * minutes(4000)[0], abs=1)
    assert minutes(4000, data={"image_size": 640, "resize": "stretch"})[0] == pytest.approx(4 * minutes(4000)[0], abs=4)
    assert minutes(4000, **{"model.backbone": "resnet50"}) == []
