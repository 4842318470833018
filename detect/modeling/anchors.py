"""Laying anchor shapes over the feature maps' grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from detect.structures.anchor_shapes import Shapes
from detect.structures.anchors import Anchors


@dataclass(frozen=True)
class AnchorGenerator:
    """Makes the anchors of an input, by putting each level's shapes in every cell of its map.

    Args:
        shapes: for each level, the (width, height) of each anchor in a cell, in input pixels.
        strides: the cells' spacing: "image" for the input's side over the map's, "image_floor" for that rounded down,
            or the pixels for each level.
        offset: where anchors sit in their cell: 0.5 is its centre, and 0 its corner.
    """

    shapes: Shapes
    strides: Literal["image", "image_floor"] | Sequence[float] = "image"
    offset: float = 0.5

    @property
    def per_cell(self) -> list[int]:
        return [len(level) for level in self.shapes]

    def __call__(
        self, size: tuple[int, int], grids: Sequence[tuple[int, int]], device: torch.device | str = "cpu"
    ) -> Anchors:
        """The anchors for an input of (width, height) `size` whose maps have these (columns, rows)."""
        levels = []
        for level, (shapes, grid) in enumerate(zip(self.shapes, grids, strict=True)):
            xs, ys = (
                (torch.arange(cells) + self.offset) * self._stride(level, side, cells)
                for side, cells in zip(size, grid, strict=True)
            )
            centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).reshape(-1, 1, 2)
            half = torch.tensor(shapes) / 2
            levels.append(torch.cat([centres - half, centres + half], -1).reshape(-1, 4))
        return Anchors(torch.cat(levels).to(device), [level.shape[0] for level in levels])

    def fits(self, size: tuple[int, int], grids: Sequence[tuple[int, int]]) -> bool:
        """Whether each level's cells span the input, to within one of them. Only listed strides can fail to."""
        return isinstance(self.strides, str) or all(
            abs(cells - side / self._stride(level, side, cells)) < 1
            for level, grid in enumerate(grids)
            for side, cells in zip(size, grid, strict=True)
        )

    def _stride(self, level: int, side: int, cells: int) -> float:
        if isinstance(self.strides, str):
            return side / cells if self.strides == "image" else side // cells
        return self.strides[level]
