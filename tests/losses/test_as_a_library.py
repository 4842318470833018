"""What someone who imports `detect.losses` into their own program gets."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

IMPORT = """
import sys, warnings, os, torch

def settings():
    return (
        torch.get_default_dtype(), torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist(),
        torch.get_float32_matmul_precision(), torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark, list(warnings.filters), dict(os.environ),
    )

modules, before = set(sys.modules), settings()
import detect.losses
assert settings() == before
print(*(set(sys.modules) - modules))
"""


def test_import_loads_nothing_else_and_changes_no_setting():
    result = subprocess.run([sys.executable, "-c", IMPORT], cwd=ROOT, capture_output=True, text=True, check=True)
    assert {name for name in result.stdout.split() if not name.startswith("detect.losses")} == {"detect"}


def test_the_documented_training_loop_learns():
    page = (ROOT / "docs" / "losses.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    names = {}
    exec(example, names)
    assert names["history"][-1] < names["history"][0] / 5
