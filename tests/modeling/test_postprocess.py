from types import SimpleNamespace

import pytest
import torch
from torchvision.models.detection import RetinaNet
from torchvision.models.detection._utils import BoxCoder as TheirCoder

from detect.build import build_network, build_postprocess
from detect.config import load_config

SMALL = {"model.backbone": "test_resnet", "model.channels": 16, "data.image_size": [128, 96]}


@pytest.mark.parametrize(("mean", "top_k", "most"), [(-2, 1000, 100), (-2, 50, 20), (-9, 1000, 100), (-2, 400, 400)])
def test_detections_are_torchvisions(mean, top_k, most, device):
    torch.manual_seed(0)
    config = load_config("retinanet.yaml", {**SMALL, "eval.top_k": top_k, "eval.max_detections": most})
    network = build_network(config, list("abcd")).to(device)
    logits = (torch.randn(2, len(network.anchors().boxes), 4) * 1.5 + mean).to(device)
    deltas = (torch.randn(2, len(network.anchors().boxes), 4) * 0.1).to(device)
    model = SimpleNamespace(
        score_thresh=0.01, topk_candidates=top_k, nms_thresh=0.5, detections_per_img=most, box_coder=TheirCoder([1] * 4)
    )
    outputs = {
        "cls_logits": logits.split(network.anchors().level_sizes, 1),
        "bbox_regression": deltas.split(network.anchors().level_sizes, 1),
    }
    anchors = [network.anchors().boxes.split(network.anchors().level_sizes)] * 2
    expected = RetinaNet.postprocess_detections(model, outputs, anchors, [(96, 128)] * 2)
    for found, wanted in zip(
        build_postprocess(config, network)(
            logits.sigmoid(), deltas, network.anchors(), [(128, 96)] * 2, [(256, 384)] * 2
        ),
        expected,
        strict=True,
    ):
        assert len(found.scores)
        torch.testing.assert_close(found.scores, wanted["scores"].cpu())
        torch.testing.assert_close(found.labels, wanted["labels"].cpu())
        torch.testing.assert_close(found.boxes, wanted["boxes"].cpu() * torch.tensor([2, 4, 2, 4]), atol=1e-3, rtol=0)
