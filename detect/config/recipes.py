"""Finding and reading YAML recipes."""

import re
from pathlib import Path
from typing import Any

import yaml

from detect.config.migration import migrated
from detect.errors import DetectError, suggest

MAX_BYTES = 1_000_000
MAX_ALIASES = 20

# A wheel holds the recipes inside the package; a checkout, beside it.
_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert, so `1e-4` is a number and a class called `no` is a name."""

    yaml_implicit_resolvers: dict[Any, Any] = {}
    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_ALIASES:
            raise yaml.YAMLError(f"it has more than {MAX_ALIASES} aliases")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.YAMLError(f"the key {key.value!r} is repeated on line {key.start_mark.line + 1}")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), [*"~nN", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DetectError(f"{origin} is not valid YAML{line}: {error.problem}.") from error
    except (yaml.YAMLError, ValueError) as error:
        raise DetectError(f"{origin} is not valid YAML: {error}.") from error
    except RecursionError as error:
        raise DetectError(f"{origin} is nested too deeply to be a config.") from error


def find_recipe(name: str | Path, beside: Path | None = None) -> Path:
    """The file `name`, from the current folder or next to the recipe `beside`; or else the shipped one."""
    local = (beside.parent if beside else Path()) / Path(name).expanduser()
    # A user's voc_focal.yaml may extend the shipped recipe of the same name.
    for path in (local, SHIPPED / name, SHIPPED / f"{name}.yaml"):
        if path.is_file() and path.resolve() != beside:
            return path.resolve()
    if local.is_file():
        return local.resolve()
    shipped = sorted(path.name for path in SHIPPED.glob("*.yaml"))
    raise DetectError(
        f"{f'{beside}: extends: ' if beside else ''}There is no config file {str(name)!r}."
        f"{suggest(Path(name).name, shipped)}\nThe shipped recipes are {', '.join(shipped)}."
    )


def read_recipe(name: str | Path) -> list[tuple[str, dict[str, Any]]]:
    """The (file, values) of a recipe and of all that it extends, the furthest ancestor first."""
    chain: dict[Path, dict[str, Any]] = {}
    path = find_recipe(name)
    while path not in chain:
        if path.stat().st_size > MAX_BYTES:
            raise DetectError(f"{path} is too large to be a config: the limit is {MAX_BYTES:,} bytes.")
        values = parse_yaml(path.read_bytes(), str(path)) or {}
        if not isinstance(values, dict):
            raise DetectError(f"{path} must hold 'key: value' lines.")
        try:
            values = migrated(values)
        except ValueError as error:
            raise DetectError(f"{path} {error}. Upgrade detect to open it.") from None
        parent = values.pop("extends", None)
        chain[path] = values
        if parent is None:
            return [(str(file), keys) for file, keys in reversed(chain.items())]
        if not isinstance(parent, str):
            raise DetectError(f"{path}: extends must name one file.")
        path = find_recipe(parent, beside=path)
    raise DetectError(f"extends goes in a circle: {' -> '.join(map(str, [*chain, path]))}.")
