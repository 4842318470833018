import time

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing

from detect.api.job import build_step
from detect.build import build_network, build_progressive_resizing
from detect.config import load_config
from detect.engine.distributed import Distributed, init_distributed
from detect.engine.replicas import Replicas, count_replicas
from detect.loading.loader import Batch
from detect.modeling.kernel_bugs import guard_convolutions, memory_format
from detect.optim.schedule import rate_factor
from detect.structures.ground_truth import GroundTruth

CPU = torch.device("cpu")


def make_step(keys, distributed=None, device=CPU):
    torch.manual_seed(0)
    config = load_config("retinanet.yaml", {"train.precision": "float32", **keys})
    return build_step(config, build_network(config, ["a", "b"]), device, distributed or Distributed())


def batch(indices):
    """Part of a fixed batch of five, of which the last two have no objects."""
    images = torch.randint(256, (5, 64, 64, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    boxes = [np.array([[5, 8, 30, 28], [20, 20, 60, 50]][:count]).reshape(-1, 4) for count in (2, 1, 2, 0, 0)]
    chosen = [boxes[index] for index in indices]
    return Batch(images[indices], GroundTruth.gather(chosen, [np.arange(len(each)) for each in chosen]), indices, [])


def gradients(step, parts):
    step.backward([batch(part) for part in parts])
    return torch.cat([weight.grad.flatten() for weight in step.weights]).cpu()


def frozen_keys(tiny):
    kinds = {"sigmoid_focal": "iou", "softmax_ce": "iou", "quality_focal": "atss"}
    keys = {**tiny, "train.freeze_norm": True}
    return [{**keys, "loss.classification": name, "matcher.kind": kind} for name, kind in kinds.items()]


def assert_same(ours, plain):
    assert plain.norm() > 0.1
    assert (ours - plain).norm() < 1e-5 * plain.norm()


def test_accumulation_gives_the_plain_gradient(tiny, device):
    for keys in frozen_keys(tiny):
        with torch.backends.cudnn.flags(enabled=False):
            plain = gradients(make_step(keys, device=device), [[0, 1, 2, 3, 4]])
            assert_same(gradients(make_step(keys, device=device), [[0, 1], [2], [3, 4]]), plain)


@pytest.mark.usefixtures("two_threads")
def test_replicas_give_the_plain_gradient_and_follow_the_weights(tiny):
    for keys in frozen_keys(tiny):
        shared, plain = make_step(keys), make_step({**keys, "train.batch_size": 2})
        assert (len(shared.replicas), len(plain.replicas)) == (2, 1)
        plain([batch([0, 1, 2])], 1.0)
        shared.network.load_state_dict(plain.network.state_dict())
        with shared.replicas.running():
            assert torch.get_num_threads() == 1
            assert_same(gradients(shared, [[0], [1, 2], [3], [4]]), gradients(plain, [[0, 1, 2, 3, 4]]))
        assert torch.get_num_threads() == 2


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("slow", [0, 1])
def test_which_replica_is_slow_changes_no_bit(tiny, slow):
    keys = {**tiny, "train.batch_size": 16, "train.precision": "bfloat16", "model.tower_depth": 1}
    steps = [make_step(keys), make_step(keys)]
    steps[1].replicas.modules[slow].box_head.tower.register_forward_hook(lambda *_: time.sleep(0.05))
    for step in steps:
        with step.replicas.running():
            for _ in range(2):
                step([batch([0, 1, 3]), batch([2, 4])], 1.0)
    first, second = (step.network.state_dict() for step in steps)
    assert len(steps[0].replicas) == 2 and all(torch.equal(first[key], second[key]) for key in first)


@pytest.mark.usefixtures("two_threads")
def test_no_replicas_for_few_images_under_batch_norm_or_for_random_layers(tiny):
    assert len(make_step({**tiny, "train.batch_size": 8}).replicas) == 1
    network = make_step(tiny).network
    assert count_replicas(network, 16, has_live_batch_norm=True) == 2
    network.class_head.tower.append(torch.nn.Dropout())
    assert count_replicas(network, 16, has_live_batch_norm=True) == 1


def _process(rank, folder, settings):
    dist.init_process_group("gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2)
    splits = [[[0, 1, 2]], [[0], [1, 2]]] if rank == 0 else [[[3, 4]], [[3], [4]]]
    results = [[gradients(make_step(keys, Distributed(rank, 2)), parts) for parts in splits] for keys in settings]
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_processes_give_the_plain_gradient_when_one_has_no_objects(tiny, tmp_path):
    torch.multiprocessing.spawn(_process, (tmp_path, frozen_keys(tiny)), nprocs=2)
    for rank in (0, 1):
        for keys, results in zip(frozen_keys(tiny), torch.load(tmp_path / f"{rank}.pt"), strict=True):
            for result in results:
                assert_same(result, gradients(make_step(keys), [[0, 1, 2, 3, 4]]))


@pytest.mark.parametrize("fault", ["class loss", "box loss", "gradient"])
def test_a_non_finite_step_changes_nothing(tiny, fault, device):
    step = make_step(tiny, device=device)
    network = step.network
    assert step([batch([0, 1])], 1.0).non_finite is None
    before = {key: value.clone() for key, value in network.state_dict().items()}
    if fault == "gradient":
        hook = step.weights[0].register_hook(lambda grad: grad * torch.inf)
    else:
        layer = network.box_head if fault == "box loss" else network.backbone.body.conv1
        hook = layer.register_forward_hook(lambda _, __, output: output * torch.nan)
    assert step([batch([1, 2])], 1.0).non_finite == fault
    assert all(torch.equal(value, before[key]) for key, value in network.state_dict().items())
    hook.remove()
    assert step([batch([1, 2])], 1.0).non_finite is None
    assert all(value.isfinite().all() for value in network.state_dict().values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("backbone", ["test_resnet", "test_convnext"])
def test_cuda_graphs_give_the_eager_gradients_and_statistics(tiny, backbone, precision):
    keys = {**tiny, "model.backbone": backbone, "train.precision": precision, "train.optimizer": "muon"}
    graphed, eager = (make_step(keys, device=torch.device("cuda:0")) for _ in range(2))
    graphs = graphed.replicas.modules[0].replayed.graphs
    eager.replicas = Replicas(eager.network)
    # In turn: eager, graphs of one shape, one after an eager part, and graphs of two shapes.
    for parts in [[[0, 1], [2, 3]]] * 3 + [[[0, 1, 2], [3, 4]]] * 5:
        eager.network.load_state_dict(graphed.network.state_dict())
        ours, plain = gradients(graphed, parts), gradients(eager, parts)
        assert (ours - plain).norm() < (1e-2 if precision == "float32" else 5e-2) * plain.norm()
        torch.testing.assert_close(graphed.statistics, eager.statistics, rtol=1e-3, atol=1e-3)
        graphed.optimizer.step()
        for step in (graphed, eager):
            step.optimizer.zero_grad()
    assert len(graphs) == 2 and all(graphs.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_network_that_waits_for_cuda_trains_without_graphs(tiny):
    step, seen = make_step(tiny, device=torch.device("cuda:0")), []
    step.network.neck.register_forward_hook(lambda _, __, maps: seen.append(maps[0].sum().item()))
    assert all(step([batch([0, 1])], 1.0).non_finite is None for _ in range(6))
    assert list(step.replicas.modules[0].replayed.graphs.values()) == [None]
    assert len(set(seen[-3:])) == 3


def test_frozen_norm_stays_as_it_was(tiny):
    step = make_step({**tiny, "train.freeze_norm": True})
    body = step.network.eval().backbone.body  # as validation leaves it
    before = {key: value.clone() for key, value in body.state_dict().items()}
    step([batch([0, 1])], 1.0)
    changed = {key for key, value in body.state_dict().items() if not torch.equal(value, before[key])}
    assert changed
    assert all(before[key].ndim == 4 for key in changed)


def test_a_pretrained_backbones_early_layers_stay_as_they_were(tiny):
    step = make_step({**tiny, "model.pretrained": True, "train.freeze_to_stride": 8})
    body = step.network.backbone.body
    before = {key: value.clone() for key, value in body.state_dict().items()}
    step([batch([0, 1])], 1.0)
    changed = {key.split(".")[0] for key, value in body.state_dict().items() if not torch.equal(value, before[key])}
    assert changed == {"layer3", "layer4"}


def test_only_a_pretrained_backbones_depthwise_filters_are_frozen(tiny):
    keys = {**tiny, "model.backbone": "test_convnext", "train.freeze_depthwise": True, "train.freeze_to_stride": 0}
    for pretrained in (False, True):
        weights = dict(make_step({**keys, "model.pretrained": pretrained}).network.named_parameters())
        frozen = {name for name, weight in weights.items() if not weight.requires_grad}
        assert frozen == {name for name in weights if pretrained and ".conv_dw." in name}


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        ({}, 64),
        ({"model.neck": "ssd"}, 128),
        ({"train.patience": 2}, 128),
        ({"model.backbone": "swin_tiny_patch4_window7_224"}, 128),
        ({"model.backbone": "halonet26t", "data.image_size": 256}, 256),  # which takes only multiples of its windows
    ],
)
def test_images_grow_if_the_run_can_take_that(tiny, keys, first):
    config = load_config(overrides={**tiny, "data.image_size": 128, "train.start_scale": 0.5, **keys})
    network = build_network(config, ["a"])
    resizing = build_progressive_resizing(config, network)
    assert (resizing.size_at(0.1), resizing.size_at(1)) == ((first, first), network.size)
    assert network.training


def test_a_backbone_with_3d_convolutions_trains(tiny):
    assert make_step({**tiny, "model.backbone": "lambda_resnet26t"})([batch([0, 1])], 1.0).non_finite is None


def test_clipping_bounds_the_step(tiny):
    keys = {"train.optimizer": "sgd", "train.lr": 1, "train.weight_decay": 0, "train.clip_grad_norm": 0.01}
    step = make_step({**tiny, **keys})
    before = torch.cat([weight.detach().flatten() for weight in step.weights])
    step([batch([0, 1])], 1.0)
    after = torch.cat([weight.detach().flatten() for weight in step.weights])
    assert (after - before).norm() == pytest.approx(0.01, rel=1e-2)


def test_only_a_pretrained_backbone_learns_more_slowly(tiny):
    for pretrained, rates in [(False, {0.005}), (True, {0.005, 0.0005})]:
        groups = make_step({**tiny, "model.pretrained": pretrained}).optimizer.param_groups
        assert {group["peak_lr"] for group in groups} == rates


def test_schedules():
    train = load_config("retinanet.yaml").train
    assert rate_factor(train, 9, 0) == pytest.approx(0.1)
    assert rate_factor(train, 5000, 0.5) == pytest.approx(0.5)
    assert rate_factor(train, 3, 0.1) > 0.95  # a short run is not all warm-up
    stepped = train.model_copy(update={"schedule": "step"})
    assert [rate_factor(stepped, 999, at) for at in (0.5, 0.7, 0.9)] == pytest.approx([1, 0.1, 0.01])
    trapezoid = train.model_copy(update={"schedule": "trapezoid"})
    assert [rate_factor(trapezoid, 999, at) for at in (0.2, 0.5, 0.75, 1.01)] == pytest.approx([1, 1, 0.5, 0])


@pytest.mark.parametrize(
    "keys",
    [
        {"anchors.sizes": [12, 24, 48, 96, 192]},
        {"model.neck": "ssd", "anchors.kind": "ssd", "anchors.sizes": [12, 24, 36, 48, 60, 72, 84]},
    ],
    ids=["fpn", "ssd"],
)
def test_bfloat16_gradients_are_right_on_maps_one_cell_wide(tiny, keys):
    def weight_gradients(precision):
        step = make_step({**tiny, **keys, "train.precision": precision, "train.freeze_norm": True})
        garbage = [torch.full((size,), 1e30) for size in (10**3, 10**4, 10**5) * 20]  # for a kernel to find
        del garbage
        step.backward([batch([0, 1, 2])])
        return torch.cat([weight.grad.flatten() for weight in step.network.neck.extra.parameters()])

    for _ in range(3):
        exact, half = weight_gradients("float32"), weight_gradients("bfloat16")
        assert (half - exact).norm() < 0.3 * exact.norm()


def test_guarded_convolutions_compute_what_they_did():
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1, 2), torch.nn.Conv2d(8, 8, 3, 2, 1))
    images = torch.randn(2, 3, 9, 4)
    before = layers(images)
    guard_convolutions(layers)
    torch.testing.assert_close(layers(images), before)
    assert layers[0].stride == (1, 1)


def test_mps_trains_in_the_plain_memory_format():
    assert memory_format(torch.device("mps")) == torch.contiguous_format
    assert memory_format(CPU) == torch.channels_last


def test_an_error_in_one_process_is_raised_without_waiting_for_the_others(monkeypatch):
    left = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for name, value in {"init_process_group": None, "get_rank": 0, "get_world_size": 2}.items():
        monkeypatch.setattr(dist, name, lambda *_, value=value, **__: value)
    monkeypatch.setattr(dist, "destroy_process_group", lambda: left.append(True))  # under NCCL, this would wait
    with pytest.raises(MemoryError), init_distributed(CPU):
        raise MemoryError
    assert not left
    with init_distributed(CPU):
        pass
    assert left
