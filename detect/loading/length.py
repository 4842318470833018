"""How long a run is when nobody says, and about how many minutes that takes."""

import math
from typing import NamedTuple

from detect.config.schema import Config, ModelConfig
from detect.loading.progressive import ProgressiveResizing


class Length(NamedTuple):
    epochs: int
    least_steps: int  # New outputs need about this many, however few the images.
    most_steps: int  # Many images need fewer passes.


ON_WHOLE_IMAGES = Length(epochs=36, least_steps=800, most_steps=4000)
ON_CROPS = Length(epochs=72, least_steps=3000, most_steps=6000)  # Each step then sees fewer of the objects.
LEAST_EPOCHS = 20
PIXELS_A_SECOND = 3.5e6  # that the default network trains on, with the two cores of docs/results.md


def plan_length(config: Config, images: int, on_crops: bool) -> tuple[Config, str]:
    """Settle train.epochs for this many training `images`, and give the reason."""
    length = ON_CROPS if on_crops else ON_WHOLE_IMAGES
    steps_an_epoch = math.ceil(images / config.train.batch_size)
    steps = min(max(length.epochs * steps_an_epoch, length.least_steps), length.most_steps)
    epochs = max(LEAST_EPOCHS, math.ceil(steps / steps_an_epoch))
    config = config.replace("train", epochs=epochs)

    steps = epochs * steps_an_epoch
    reason = f"{epochs} epochs, or {steps:,} steps, suit this many images"
    if config.model.model_copy(update={"init": None}) != ModelConfig(init=None):  # Another network's speed is unknown.
        return config, f"{reason}."
    pixels = ProgressiveResizing(config.training_size, config.train.start_scale).mean_pixels(0, 1)
    minutes = steps * config.train.batch_size * pixels / PIXELS_A_SECOND / 60
    return config, f"{reason}: about {math.ceil(minutes)} min on two recent CPU cores."
