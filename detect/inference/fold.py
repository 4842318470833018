"""Folding batch norm into the convolution before it, for any backbone."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode


class _Flow(TorchFunctionMode):
    """Watches one pass. The order of modules does not say what feeds what, nor what else reads a map."""

    def __init__(self) -> None:
        super().__init__()
        self.reads: Counter[int] = Counter()  # of each weight, by id
        self.readers: dict[int, list[int | None]] = {}  # a convolution's weight -> each reader's running mean, if any

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if _tensors([result]):  # asking for a shape is not reading
            for tensor in _tensors([*args, *(kwargs or {}).values()]):
                self.reads[id(tensor)] += 1
                if hasattr(tensor, "made_by"):
                    self.readers[tensor.made_by].append(id(args[1]) if func is F.batch_norm else None)
        if func is F.conv2d and len(args) > 1 and isinstance(args[1], nn.Parameter):
            result.made_by = id(args[1])
            self.readers.setdefault(id(args[1]), [])
        return result


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    flat = [item for value in values for item in (value if isinstance(value, list | tuple) else [value])]
    return [item for item in flat if isinstance(item, Tensor)]


@torch.no_grad()
def conv_norm_pairs(module: nn.Module, run: Callable[[], Any]) -> list[tuple[nn.Conv2d, str, Any]]:
    """Each batch norm that is a convolution's only reader while `run` uses the evaluating `module`.

    Returns (the convolution, the norm's name, the norm).
    """
    norms: dict[int | None, tuple[str, Any]] = {
        id(norm.running_mean): (name, norm)
        for name, norm in module.named_modules()
        if type(norm) in (nn.BatchNorm2d, BatchNormAct2d) and norm.running_mean is not None
    }
    if not norms:
        return []
    with _Flow() as flow:
        run()
    return [
        (conv, *norms[readers[0]])
        for conv in module.modules()
        if isinstance(conv, nn.Conv2d) and len(readers := flow.readers.get(id(conv.weight), [])) == 1
        if readers[0] in norms and flow.reads[id(conv.weight)] == flow.reads[readers[0] or 0] == 1
    ]


@torch.no_grad()
def fold_batch_norm(module: nn.Module, run: Callable[[], Any]) -> int:
    """Fold, in place, each of the `conv_norm_pairs`. Returns how many there were."""
    pairs = conv_norm_pairs(module, run)
    for conv, name, norm in pairs:
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        module.set_submodule(name, what_follows_norm(norm).eval())
    return len(pairs)


def what_follows_norm(norm: nn.Module) -> nn.Module:
    """timm's norms may hold their dropout and activation too."""
    return nn.Sequential(norm.drop, norm.act) if isinstance(norm, BatchNormAct2d) else nn.Identity()
