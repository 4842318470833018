"""The same as `detect eval`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # a checkout works without being installed

from detect.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
