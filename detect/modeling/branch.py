"""A further output of the network with a loss of its own, such as an IoU or a centerness branch."""

from torch import Tensor, nn

from detect.modeling.criterion import Targets


class Branch(nn.Module):
    """Subclass this, and pass it as `detect.train(branches={NAME: branch})`. Its term is logged as NAME_loss."""

    def forward(self, maps: list[Tensor]) -> Tensor:
        """The neck's [B, channels, h, w] maps -> [B, A, K]. `per_anchor` does the reshaping."""
        raise NotImplementedError

    def loss(self, output: Tensor, targets: Targets, boxes: Tensor) -> Tensor:
        """The summed loss of the float32 [B, A, K] `output`. `boxes` are the positives' predicted [P, 4] boxes."""
        raise NotImplementedError

    def rescore(self, scores: Tensor, output: Tensor) -> Tensor:
        """The [B, A, C] scores that detections are ranked by. Unless this is overridden, they stay as they are."""
        return scores
