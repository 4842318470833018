"""The starter: a detector that comes with the package, which runs on people's own data start from."""

from pathlib import Path

STARTER = "starter"  # its name, as model.init or in place of a checkpoint's path
STARTER_FILE = Path(__file__).with_name("starter.pt")
STARTER_DATA = STARTER_FILE.with_suffix(".json")  # its classes and image hashes, to be read without torch
