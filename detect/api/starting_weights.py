"""The weights that a new run starts from: the user's checkpoint, the package's starter, or a backbone's own."""

from detect.api.starter import ARCHITECTURE
from detect.build import build_network, build_scheme
from detect.config import Config, ValueLayer, load_config
from detect.data.classes import extended
from detect.errors import DetectError
from detect.modeling.network import Network
from detect.modeling.transfer import transfer_weights
from detect.runs.checkpoint import Checkpoint
from detect.user_parts import UserParts
from detect.utils.terminal import console
from detect.utils.text import first_few
from detect.weights import STARTER_FILE

# A higher rate forgets more of the old classes, and a lower one learns much less of the new.
_KEEPING_RATES = {"train.optimizer": "muon", "train.lr": 2e-3, "train.backbone_lr_scale": 0.1}


def inherited_from(init: Checkpoint, name: str, keeps_classes: bool) -> ValueLayer:
    """The keys that a run takes from the checkpoint `init`, which is called `name` in messages."""
    source = load_config(stored=[(name, init.config)])
    # Classes that are kept must be seen at the scale, and scored in the way, that they were learnt.
    sizes = source.data.model_dump(include={"image_size", "resize"})
    as_learnt = {"data": sizes, "augment.crop": source.augment.crop, "loss.classification": source.loss.classification}
    return name, {
        **(as_learnt | _KEEPING_RATES if keeps_classes else {}),
        "matcher.kind": source.matcher.kind,
        "model": source.model.model_dump(include=ARCHITECTURE),
        "anchors": source.anchors.model_dump(exclude=set() if keeps_classes else {"fit"}),
    }


def starting_network(
    config: Config, classes: tuple[str, ...], parts: UserParts, init: Checkpoint | None = None
) -> Network:
    """A new run's network, under a settled config. `init` is the checkpoint that model.init names, if it is read."""
    if config.model.init is None:
        return build_network(config, classes, parts, pretrained=True)
    path = config.model.init_file
    init = init or Checkpoint.load(path or STARTER_FILE)
    network = build_network(config, classes, parts)
    scheme = build_scheme(load_config(stored=[(str(config.model.init), init.config)]), init.classes)
    try:
        kept = transfer_weights(network, init.model, scheme)
    except ValueError as error:
        raise DetectError(
            f"model.init {config.model.init} has another architecture than this run: {error}.\n"
            "Leave the model and anchors keys out, and they are taken from it."
        ) from error
    if path:
        count = f"{len(kept)} of {len(classes)}"
        console.print(f"Starting from {path}, with its architecture. {count} classes keep their weights.")
        if dropped := extended(classes, init.classes)[len(classes) :]:
            console.print(
                f"The new model will not find {first_few(dropped)}, which the data does not label. "
                "To keep them, set model.keep_classes=true.",
                style="yellow",
            )
    return network
