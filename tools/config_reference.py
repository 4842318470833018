"""Write docs/config.md from the schema.

python tools/config_reference.py
"""

import json
import sys
from itertools import groupby
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT))  # a checkout works without being installed

from detect.config.keys import choices_of, describe_keys  # noqa: E402

PAGE = PROJECT / "docs" / "config.md"
_INTRODUCTION = """# Config reference

Every key with its default, as `detect keys` prints them. [Training](training.md#config) says how to set them.
`tools/config_reference.py` writes this page from the schema.
"""


def reference() -> str:
    lines = [_INTRODUCTION]
    for section, keys in groupby(describe_keys().items(), lambda item: item[0].rpartition(".")[0]):
        lines += [f"## {section or 'General'}", "", "| Key | Default | Meaning |", "| --- | --- | --- |"]
        for key, (default, text) in keys:
            shown = default if isinstance(default, str) else json.dumps(default)
            choices = ", ".join(f"`{choice}`" for choice in choices_of(key))
            lines.append(f"| `{key}` | `{shown}` | {text}{f' One of {choices}.' if choices else ''} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
