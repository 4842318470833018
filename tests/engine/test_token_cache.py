import shutil
from contextlib import closing

import albumentations as A
import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F

import detect
from detect.data.dataset import load_dataset
from detect.device import precision
from detect.engine.token_cache import TokenCache, sample
from detect.loading.augment import Augment
from detect.loading.loader import BatchRequest, TrainingBatches
from detect.loading.resize import PAD_VALUE, Resize
from detect.modeling.vit import ViTBackbone
from detect.runs.checkpoint import Checkpoint


@pytest.mark.parametrize("shape", [(5, 7), (1, 4), (1, 1)])
def test_sampling_is_grid_samples_with_zeros_outside(shape):
    random = torch.Generator().manual_seed(0)
    tokens, origins = torch.randn(*shape, 6, generator=random), torch.rand(9, 8, 2, generator=random) * 1.4 - 0.2
    maps = tokens.permute(2, 0, 1)[None]
    expected = F.grid_sample(maps, 2 * origins[None] - 1, padding_mode="border", align_corners=False)[0]
    expected[:, ((origins < 0) | (origins > 1)).any(2)] = 0
    torch.testing.assert_close(sample(tokens, origins), expected.permute(1, 2, 0))


@pytest.mark.parametrize(("mode", "crop"), [("stretch", None), ("pad", None), ("fit", (160, 96))])
@pytest.mark.parametrize("extra", [[], [A.RandomRotate90(p=1)]])
def test_origins_follow_their_pixels(mode, crop, extra):
    """A pixel's red and green say where in the photo it is, and its blue that it is no padding."""
    down, across = np.mgrid[:200, :250]
    photo = np.dstack([across, down, np.full_like(down, 255)]).astype(np.uint8)
    options = {"vertical_flip": 0.5, "scale": 2, "color": 0, "extra": extra, "origin_stride": 16}
    augment, padded = Augment(Resize((160, 128), mode), crop=crop, **options), 0
    for seed in range(20):
        image, _, _, origins = augment(photo, (250, 200), np.zeros((0, 4), np.float32), seed)
        centres = (image[7::16, 7::16].astype(float) + image[8::16, 8::16]) / 2
        inside, outside = centres[..., 2] == 255, centres[..., 2] == PAD_VALUE
        np.testing.assert_allclose(origins[inside] * (250, 200), centres[inside][:, :2] + 0.5, atol=1.2)
        assert (origins[outside] < 0).all()
        padded += outside.sum()
    assert padded


@pytest.mark.parametrize("resize", [Resize((96, 64)), Resize((128, 64), "pad")])
def test_an_unchanged_image_gets_its_own_tokens_and_a_mirrored_one_gets_them_mirrored(shapes, tmp_path, resize):
    table, backbone = load_dataset(shapes).trainable, ViTBackbone("test_vit", resize.size, pretrained=False)
    request = BatchRequest([(3, 0), (1, 0), (3, 0)])
    plain, mirrored = (
        TrainingBatches(table, Augment(resize, flip=flip, scale=1, color=0, origin_stride=16))[request]
        for flip in (0, 1)
    )
    with torch.no_grad():
        expected = backbone.tokens(plain.images.permute(0, 3, 1, 2))
    with closing(TokenCache(table, resize, torch.float32, tmp_path)) as cache:
        tokens, flipped = (cache.add_to(batch, backbone).tokens for batch in (plain, mirrored))
    expected = expected * (plain.origins[:, None, ..., 0] >= 0)
    torch.testing.assert_close(tokens, expected, rtol=0.01, atol=0.01)
    torch.testing.assert_close(flipped.flip(3), tokens)
    assert not list(tmp_path.iterdir())


def test_tokens_in_bfloat16_are_autocasts_and_the_vit_keeps_its_float32_weights(shapes, tmp_path):
    table, resize = load_dataset(shapes).trainable, Resize((64, 64))
    backbone = ViTBackbone("test_vit", resize.size, pretrained=False)
    weights = {name: weight.clone() for name, weight in backbone.state_dict().items()}
    batch = TrainingBatches(table, Augment(resize, flip=0, scale=1, color=0, origin_stride=16))[BatchRequest([(3, 0)])]
    with torch.no_grad(), precision(torch.device("cpu"), torch.bfloat16):
        expected = backbone.tokens(batch.images.permute(0, 3, 1, 2)).bfloat16()
    with closing(TokenCache(table, resize, torch.bfloat16, tmp_path)) as cache:
        torch.testing.assert_close(cache.add_to(batch, backbone).tokens, expected, rtol=0, atol=0)
    torch.testing.assert_close(backbone.state_dict(), weights, rtol=0, atol=0)


@pytest.fixture
def cached(tiny, tmp_path):
    keys = {"model.backbone": "test_vit", "train.cache_tokens": True, "train.lr": 1e-3, "train.epochs": 2}
    for key, name in (("backbone_weights", "test_vit"), ("detail_weights", "convnext_atto")):
        keys[f"model.{key}"] = tmp_path / f"{name}.pth"
        torch.save(timm.create_model(name).state_dict(), keys[f"model.{key}"])
    return tiny | keys | {"output": tmp_path / "run"}


@pytest.mark.parametrize(("blocks", "is_rerun"), [(0, False), (1, True)])
def test_only_a_vit_that_learns_is_run_again(cached, monkeypatch, blocks, is_rerun):
    seen, counts, tokens = [], [], ViTBackbone.tokens
    monkeypatch.setattr(ViTBackbone, "tokens", lambda self, images: seen.append(self.training) or tokens(self, images))
    keys = cached | {"train.vit_blocks": blocks, "train.balance_classes": False, "train.start_scale": 1}
    detect.train(None, keys, on_epoch=lambda row: counts.append(sum(seen)))
    assert counts[0] and (counts[1] > counts[0]) == is_rerun


def test_a_resumed_run_on_two_threads_ends_with_the_same_weights(cached, tmp_path, two_threads):
    def stop(row):
        raise InterruptedError

    whole = detect.train(None, cached | {"output": tmp_path / "whole"})
    with pytest.raises(InterruptedError):
        detect.train(None, cached, on_epoch=stop)
    weights = [Checkpoint.load(run.output / "last.pt").model for run in (whole, detect.resume(cached["output"]))]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_too_little_room_is_refused_at_the_first_image(cached, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=20_000)  # room for a few images' tokens
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(detect.DetectError, match=r"tokens need .* train\.cache_tokens=false"):
        detect.train(None, cached)
