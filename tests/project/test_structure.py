"""Rules for the shape of the package, checked on the syntax trees of its modules."""

import ast
import graphlib
from collections import Counter, defaultdict

import pytest

from tests.helpers import ROOT

MOST_FILES_IN_A_FOLDER = 14
TREES = {
    path.relative_to(ROOT): ast.parse(path.read_text())
    for path in sorted(ROOT.glob("hetero/**/*.py"))
}
# Python documents these, although they start with an underscore.
DOCUMENTED = {"_thread", "_replace", "_asdict", "_fields", "_make", "_field_defaults", "_fields_"}
# PyTorch has no public way to do this file's job.
USES_PRIVATE_NAMES = "hetero/runtime/support/torch_internals.py"


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def module_of(path):
    return ".".join(path.with_suffix("").parts).removesuffix(".__init__")


def nodes(trees, *kinds):
    for path, tree in trees.items():
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, kinds))


def imports(trees):
    """Every import, also those inside functions, as a path and a name such as `os.path.join`."""
    for path, node in nodes(trees, ast.Import, ast.ImportFrom):
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from ((path, prefix + each.name) for each in node.names)


def is_on_self(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def private_reaches(trees):
    """The uses of a private name that no file in the same folder defines.

    Such a name belongs either to another folder of the package or to another library.
    """
    defined = defaultdict(set)
    for path, node in nodes(trees, ast.FunctionDef, ast.ClassDef):
        defined[path.parent].add(node.name)
    for path, node in nodes(trees, ast.Name, ast.Attribute):
        if isinstance(node.ctx, ast.Store) and (isinstance(node, ast.Name) or is_on_self(node)):
            defined[path.parent].add(node.id if isinstance(node, ast.Name) else node.attr)
    trees = {path: tree for path, tree in trees.items() if path.as_posix() != USES_PRIVATE_NAMES}
    for path, node in nodes(trees, ast.Attribute):
        if is_private(node.attr) and not is_on_self(node) and node.attr not in defined[path.parent]:
            yield f"{path}: {ast.unparse(node)}"
    for path, name in imports(trees):
        is_neighbour = name.split(".")[:-2] == list(path.parent.parts)
        if any(map(is_private, name.split("."))) and not is_neighbour:
            yield f"{path}: {name}"


def import_cycles(trees):
    modules, needs = set(map(module_of, trees)), defaultdict(set)
    for path, name in imports(trees):
        needs[module_of(path)].add(name if name in modules else name.rpartition(".")[0])
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        yield " is imported by ".join(error.args[1])


def crowded_folders(trees):
    counts = Counter(path.parent for path in trees)
    return (str(folder) for folder, count in counts.items() if count > MOST_FILES_IN_A_FOLDER)


def repeated_class_names(trees):
    places = defaultdict(list)
    for path, node in nodes(trees, ast.ClassDef):
        places[node.name].append(str(path))
    return (f"{name}: {', '.join(paths)}" for name, paths in places.items() if len(paths) > 1)


@pytest.mark.parametrize(
    "offences", [private_reaches, import_cycles, crowded_folders, repeated_class_names]
)
def test_the_package_has_no(offences):
    assert list(offences(TREES)) == []


@pytest.mark.parametrize(
    ("offences", "files"),
    [
        (private_reaches, {"a/x.py": "def _hidden(): ...", "b/y.py": "x._hidden()"}),
        (private_reaches, {"a/x.py": "_HIDDEN = 1", "b/y.py": "from a.x import _HIDDEN"}),
        (private_reaches, {"a/x.py": "os.environ._data"}),
        (private_reaches, {"a/x.py": "from numpy._core import multiarray"}),
        (import_cycles, {"a/x.py": "from a import y", "a/y.py": "def f(): from a.x import g"}),
        (crowded_folders, {f"a/x{number}.py": "" for number in range(15)}),
        (repeated_class_names, {"a/x.py": "class Plan: ...", "b/y.py": "class Plan: ..."}),
    ],
)
def test_an_offence_is_found(offences, files):
    trees = {(ROOT / name).relative_to(ROOT): ast.parse(text) for name, text in files.items()}
    assert len(list(offences(trees))) == 1
