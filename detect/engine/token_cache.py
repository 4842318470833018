"""Running a frozen ViT once on each training image, and not once an epoch.

An augmented image gets the tokens of the plain one, moved as its pixels were. They are close enough to its own to learn
from, since a self-supervised ViT is trained to see the same in a part of an image under any zoom, flip or colour.
"""

import copy
import shutil
import tempfile
import threading
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detect.device import precision, to_device
from detect.errors import DetectError
from detect.loading.inputs import prepare
from detect.loading.loader import Batch
from detect.loading.resize import Resize
from detect.modeling.vit import ViTBackbone
from detect.structures.table import AnnotationTable

STORED_DTYPE = torch.bfloat16


class TokenCache:
    """Each image's tokens, made when they are first wanted. They may outgrow the memory, so they are kept on disk.

    Args:
        table: the training images.
        resize: makes the input that the ViT sees of each, as in prediction.
        dtype: the precision that the ViT runs in.
        folder: for the file, which has no name and is gone once it is closed or the process ends.
    """

    def __init__(self, table: AnnotationTable, resize: Resize, dtype: torch.dtype, folder: Path) -> None:
        self.table, self.resize, self.dtype, self.folder = table, resize, dtype, folder
        self.seconds = 0.0  # spent on making tokens, summed over threads
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (see `close`)
        self._places: dict[int, tuple[int, torch.Size]] = {}  # by image: the offset in the file, and the shape
        self._cast_copies: dict[ViTBackbone, ViTBackbone] = {}
        self._lock = threading.Lock()

    def add_to(self, batch: Batch, backbone: ViTBackbone) -> Batch:
        """`batch`, which has its `origins`, with the `tokens` of `backbone`. Threads each pass their own copy of it."""
        assert batch.origins is not None
        device, moved = backbone.mean.device, []
        for index, origins in zip(batch.indices, batch.origins.to(device), strict=True):
            if index not in self._places:
                self._make(index, backbone)
            moved.append(sample(self._read(index).to(device, self.dtype), origins))
        return batch._replace(tokens=torch.stack(moved).permute(0, 3, 1, 2))

    def close(self) -> None:
        self._file.close()

    def _make(self, index: int, backbone: ViTBackbone) -> None:
        started, device = time.perf_counter(), backbone.mean.device
        if backbone not in self._cast_copies:
            self._cast_copies[backbone] = _with_linear_layers_in(self.dtype, backbone)
        image = prepare(self.table.image(index), self.resize)
        with torch.no_grad(), precision(device, self.dtype):
            tokens = self._cast_copies[backbone].tokens(to_device(image.pixels[None], device))[0]
        # Origins are in fractions of the image, so the tokens of any padding are cut off.
        rows = max(1, round(tokens.shape[1] * image.content[1] / image.pixels.shape[0]))
        columns = max(1, round(tokens.shape[2] * image.content[0] / image.pixels.shape[1]))
        tokens = tokens[:, :rows, :columns].permute(1, 2, 0).to("cpu", STORED_DTYPE).contiguous()
        with self._lock:
            self._check_room(tokens.nbytes)
            self._places[index] = self._file.seek(0, 2), tokens.shape
            self._file.write(tokens.view(torch.uint8).numpy().data)
            self.seconds += time.perf_counter() - started

    def _read(self, index: int) -> Tensor:
        offset, shape = self._places[index]
        tokens = torch.empty(shape, dtype=STORED_DTYPE)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(tokens.view(torch.uint8).numpy().data)
        return tokens

    def _check_room(self, image_bytes: int) -> None:
        """Stop at the first image, and not hours later with a disk that is too full for a checkpoint."""
        wanted, free = image_bytes * (len(self.table) - len(self._places)), shutil.disk_usage(self.folder).free
        if wanted > free:
            raise DetectError(
                f"The ViT's tokens need {wanted / 1e9:.1f} GB more in {self.folder}, and {free / 1e9:.1f} GB is free. "
                "Make room, or start again with train.cache_tokens=false."
            )


def _with_linear_layers_in(dtype: torch.dtype, backbone: ViTBackbone) -> ViTBackbone:
    """A copy that gives the same tokens. Autocast would cast these weights again for every image."""
    weights = {id(weight): weight for weight in backbone.parameters()}
    for layer in backbone.body.modules():
        if isinstance(layer, nn.Linear):
            weights |= {id(weight): nn.Parameter(weight.to(dtype), False) for weight in layer.parameters()}
    return copy.deepcopy(backbone, weights)


def sample(tokens: Tensor, origins: Tensor) -> Tensor:
    """[h, w, C] `tokens` at [H, W, 2] `origins`, (x, y) in fractions of the map -> [H, W, C]. Outside it they are zero.

    This is bilinear `grid_sample`, which is many times slower on a CPU with so many channels.
    """
    rows, columns = tokens.shape[:2]
    fractions, sides = origins.flatten(0, 1), origins.new_tensor([columns, rows])
    places = (fractions * sides - 0.5).clamp(min=0).minimum(sides - 1)
    (left, top), (right, bottom) = places.floor().long().T, places.ceil().long().T
    across, down = places.frac().T
    corners = torch.stack([row * columns + column for row in (top, bottom) for column in (left, right)], 1)
    weights = torch.stack([y * x for y in (1 - down, down) for x in (1 - across, across)], 1)
    weights = weights * ((fractions >= 0) & (fractions <= 1)).all(1, keepdim=True)
    mixed = F.embedding_bag(corners, tokens.flatten(0, 1), per_sample_weights=weights.to(tokens.dtype), mode="sum")
    return mixed.unflatten(0, origins.shape[:2])
