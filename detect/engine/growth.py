"""Starting a run on smaller images, which cost less, and growing them to full size."""

import torch.nn.functional as F
from torch import Tensor

from detect.objects import Objects

GROWN_AT = 0.75  # of the run; the rest is at the size that the model will be used at
_STEP = 32  # the backbone's last stride
_SMALLEST = 64


def size_at(full: tuple[int, int], start_scale: float, progress: float) -> tuple[int, int]:
    """The (width, height) to train at, `progress` (0..1) of the way through a run."""
    missing = (1 - start_scale) * max(0.0, 1 - progress / GROWN_AT)
    width, height = (max(_SMALLEST, side - _STEP * round(side * missing / _STEP)) for side in full)
    return width, height


def shrink(images: Tensor, objects: Objects, size: tuple[int, int]) -> tuple[Tensor, Objects]:
    """uint8 [B, 3, H, W] images and their objects, brought to (width, height) `size`."""
    height, width = images.shape[-2:]
    if (width, height) == size:
        return images, objects
    # Only the CPU can resample bytes, and it is much quicker at them.
    images = F.interpolate(images if images.is_cpu else images.float(), size[::-1], mode="bilinear", antialias=True)
    scale = objects.boxes.new_tensor([size[0] / width, size[1] / height] * 2)
    return images, objects._replace(boxes=objects.boxes * scale, regions=objects.regions * scale)
