"""Starting a network from another's weights, where the classes may differ."""

from collections.abc import Mapping

from torch import Tensor

from detect.modeling.network import Network
from detect.modeling.scheme import Scheme


def transfer_weights(network: Network, weights: Mapping[str, Tensor], scheme: Scheme) -> list[str]:
    """Load `weights`, trained under `scheme`, and return the classes that kept their own outputs.

    The other classes' outputs stay as initialised. Raises ValueError if the architectures differ.
    """
    own = network.state_dict()
    # A branch that only one of them has starts afresh, or is left behind.
    unshared = {key for key in own.keys() ^ weights.keys() if key.startswith("branches.")}
    own = {key: value for key, value in own.items() if key not in unshared}
    # Sigmoid and softmax logits mean different things, so none carry over between them.
    known = (
        {_plain(name): row for row, name in enumerate(scheme.outputs)} if type(scheme) is type(network.scheme) else {}
    )
    outputs = network.scheme.outputs
    pairs = {row: known[_plain(name)] for row, name in enumerate(outputs) if _plain(name) in known}
    if differing := sorted((own.keys() ^ weights.keys()) - unshared):
        raise ValueError(f"only one of them has {differing[0]}")
    # The last layers have outputs for each anchor in a cell, so under other anchors they start afresh.
    last_box_layers = [key for key in own if key.startswith("box_head.outputs.") and key.endswith("bias")]
    if any(own[key].shape != weights[key].shape for key in last_box_layers):
        own, pairs = {key: value for key, value in own.items() if "_head.outputs." not in key}, {}
    for key, target in own.items():
        source = weights[key].to(target.dtype)
        if key.startswith("class_head.outputs."):  # rows are [anchor shape, output]
            target = target.unflatten(0, (-1, len(outputs)))
            source = source.unflatten(0, (-1, len(scheme.outputs)))
            if target[:, 0].shape == source[:, 0].shape:
                target[:, list(pairs)] = source[:, list(pairs.values())]
                continue
        elif target.shape == source.shape:
            target.copy_(source)
            continue
        raise ValueError(f"{key} is {list(weights[key].shape)} there and {list(own[key].shape)} here")
    return [name for row, name in enumerate(outputs) if name is not None and row in pairs]


def _plain(name: str | None) -> str | None:
    return name if name is None else name.casefold()
