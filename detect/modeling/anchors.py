"""Laying anchor shapes over the feature maps' grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from detect.anchor_shapes import Shapes


@dataclass(frozen=True)
class AnchorGenerator:
    """`strides` is a rule (the input over the grid, exact or rounded down) or the pixels for each level."""

    shapes: Shapes
    strides: Literal["image", "image_floor"] | Sequence[float] = "image"
    offset: float = 0.5

    @property
    def per_cell(self) -> list[int]:
        return [len(level) for level in self.shapes]

    def __call__(self, size: tuple[int, int], grids: Sequence[tuple[int, int]]) -> list[Tensor]:
        """The input's (width, height) and each map's (columns, rows) -> [rows * columns * per_cell, 4] a level."""
        levels = []
        for level, (shapes, grid) in enumerate(zip(self.shapes, grids, strict=True)):
            xs, ys = (
                (torch.arange(cells) + self.offset) * self._stride(level, side, cells)
                for side, cells in zip(size, grid, strict=True)
            )
            centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).reshape(-1, 1, 2)
            half = torch.tensor(shapes) / 2
            levels.append(torch.cat([centres - half, centres + half], -1).reshape(-1, 4))
        return levels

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
