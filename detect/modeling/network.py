"""The whole network: backbone, neck and heads, with the anchors that its outputs refer to."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true

from detect.modeling.anchors import AnchorGenerator
from detect.modeling.backbone import Backbone
from detect.modeling.branch import Branch
from detect.modeling.heads import Head
from detect.modeling.neck import Neck
from detect.modeling.scheme import Scheme
from detect.modeling.tiling import ONE_PASS_PIXELS, maps_in_tiles
from detect.modeling.tta import TTA
from detect.structures.anchors import Anchors
from detect.structures.scan import Scan

Size = tuple[int, int]  # (width, height)
_CACHED_ANCHOR_SETS = 16


class Network(nn.Module):
    """uint8 RGB [B, 3, H, W] -> named outputs, the same in training and in evaluation.

    They are `logits` [B, A, K], the box head's `deltas` [B, A, ...], and a tensor for each branch under its name.

    Args:
        backbone, neck: images -> maps -> one map for each level.
        class_head, box_head: give the logits and the deltas, and decode them.
        scheme: what the K logits stand for.
        anchor_generator: lays the A anchors over the maps.
        size: the (width, height) of the input that it is trained on.
        branches: further outputs, by name.
    """

    def __init__(
        self,
        backbone: Backbone,
        neck: Neck,
        class_head: Head,
        box_head: Head,
        scheme: Scheme,
        anchor_generator: AnchorGenerator,
        size: Size,
        branches: Mapping[str, Branch] | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.class_head, self.box_head = backbone, neck, class_head, box_head
        self.branches = nn.ModuleDict(branches)
        self.scheme, self.anchor_generator, self.size = scheme, anchor_generator, size
        self.tta: TTA | None = None
        self._grids: dict[Size, list[Size]] = {}
        self._anchors: dict[tuple[Size, torch.device], Anchors] = {}
        self.grids(size)

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> dict[str, Tensor]:
        """`tokens` stand in for those of a ViT backbone."""
        maps = self.levels(images) if tokens is None else self.neck(self.backbone(images, tokens=tokens))
        if not torch.compiler.is_compiling():
            self._note_grids(images, maps)
        return self.heads(maps)

    def heads(self, maps: list[Tensor]) -> dict[str, Tensor]:
        """The outputs, from the maps of `levels`."""
        outputs = {"logits": self.class_head(maps), "deltas": self.box_head(maps)}
        return outputs | {name: branch(maps) for name, branch in self.branches.items()}

    def scores(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """The outputs -> float32 [B, A, C] scores of the object classes."""
        scores = self.class_head.decode(outputs["logits"])
        for name, branch in self.branches.items():
            scores = branch.rescore(scores, outputs[name].float())  # type: ignore[operator]
        return scores

    def scan(self, images: Tensor, outputs: Mapping[str, Tensor] | None = None) -> Scan:
        """Images -> what the postprocess takes, from every view. `outputs` are the images' own, if they are at hand."""
        plain = self._look(images, outputs)
        return self.tta(self._look, images, plain) if self.tta else plain

    def view_sizes(self, size: Size) -> list[Size]:
        """The input of each pass that `scan` makes over images of `size`."""
        return [size, *(view.size(size) for view in (self.tta.views if self.tta else ()))]

    def anchors(self, size: Size | None = None) -> Anchors:
        """The anchors, on the network's device, for an input of `size` or else of the usual size."""
        size = size or self.size
        if (size, self.device) not in self._anchors:
            if len(self._anchors) >= _CACHED_ANCHOR_SETS:
                self._anchors.clear()
            with torch.inference_mode(False):  # or training could not use them afterwards
                self._anchors[size, self.device] = self.anchor_generator(size, self.grids(size), self.device)
        return self._anchors[size, self.device]

    def set_anchor_generator(self, generator: AnchorGenerator) -> None:
        self.anchor_generator = generator
        self._anchors.clear()

    def grids(self, size: Size) -> list[Size]:
        """Each level's (columns, rows) for an input of `size`. Backbones round in different ways, so it is measured."""
        if size not in self._grids:
            modes = {module: module.training for module in self.modules()}
            blank = self.backbone.mean.new_zeros(1, 3, size[1], size[0])
            try:
                with torch.no_grad():
                    self._note_grids(blank, self.eval().levels(blank))
            finally:
                for module, training in modes.items():
                    module.training = training
        return self._grids[size]

    @property
    def takes_any_size(self) -> bool:
        """Whether the same weights serve every input of whole cells, judged by one of odd numbers of them."""
        return self.backbone.takes_any_size and self.neck.takes_any_size and self.takes((160, 96))

    def takes(self, size: Size) -> bool:
        """Whether the same weights can be trained and used on an input of `size`."""
        if size != self.size and not (self.backbone.takes_any_size and self.neck.takes_any_size):
            return False
        try:
            return self.anchor_generator.fits(size, self.grids(size))
        except (AssertionError, RuntimeError, ValueError):  # Some backbones take only multiples of their windows.
            return False

    def levels(self, images: Tensor) -> list[Tensor]:
        """Images -> a [B, channels, h, w] map for each level."""
        # An input of the size that it is trained on is known to fit in memory.
        most_pixels = max(ONE_PASS_PIXELS, self.size[0] * self.size[1])
        is_huge = statically_known_true(images.shape[2] * images.shape[3] > most_pixels)  # An export's may be open.
        return self.neck(maps_in_tiles(self.backbone, images) if is_huge else self.backbone(images))

    def probe_backbone(self) -> None:
        """Run the backbone on a blank image and read its maps, as the neck would, for code that watches a pass."""
        blank = torch.zeros(1, self.size[1], self.size[0], 3, device=self.device).permute(0, 3, 1, 2)
        for level in self.backbone(blank):
            level.clone()

    def _look(self, images: Tensor, outputs: Mapping[str, Tensor] | None = None) -> Scan:
        outputs = outputs or self(images)
        return Scan(self.scores(outputs), outputs["deltas"], self.anchors((images.shape[3], images.shape[2])))

    def _note_grids(self, images: Tensor, maps: list[Tensor]) -> None:
        self._grids[images.shape[3], images.shape[2]] = [(level.shape[3], level.shape[2]) for level in maps]
