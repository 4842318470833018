"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import detect

PACKAGE = Path(detect.__file__).parent
LAYERS = [
    {"cli", "__main__", "__init__"},
    {"api"},
    {"engine", "report", "export"},
    {"inference"},
    {"build"},
    {"modeling", "optim", "loading", "runs", "evaluation"},
    {"data", "config"},
    {"structures", "losses", "utils", "device", "cuda_graphs", "errors", "user_parts", "weights"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports():
    """Each folder or top-level module, with the others that it imports anywhere in its code."""
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        names = []
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            elif isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
        found = {name.split(".")[1] for name in names if name.startswith("detect.")}
        graph.setdefault(own, set()).update(found - {own, "__version__"})
    return graph


def test_no_folder_imports_one_above_it_and_none_go_in_a_circle():
    graph = imports()
    assert graph.keys() == DEPTH.keys()
    assert [(own, other) for own, others in graph.items() for other in others if DEPTH[other] < DEPTH[own]] == []
    TopologicalSorter(graph).prepare()


def test_the_parts_that_stand_alone():
    graph = imports()
    assert graph["losses"] == set()
    assert graph["evaluation"] <= {"structures", "utils", "errors"}
    assert graph["engine"].isdisjoint({"build", "report"}) and "engine" not in graph["report"]


def test_every_folder_is_packaged():
    listed = (PACKAGE.parent / "setup.cfg").read_text().split()
    folders = [path.parent.relative_to(PACKAGE.parent) for path in PACKAGE.rglob("__init__.py")]
    assert [folder for folder in folders if ".".join(folder.parts) not in listed] == []
