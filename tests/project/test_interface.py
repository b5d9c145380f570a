"""Programs depend on the public names and signatures for good, so the reference pins them."""

import inspect
import re

import pytest

import hetero as ht
from hetero.arrays.array import LATE_METHODS
from hetero.gradients.tape import Tape
from hetero.layout.comparison import Comparison
from hetero.profiling.report import Profile, ProfileRow
from hetero.runtime.explanation import Explanation
from hetero.runtime.launcher import Launcher
from hetero.spreading.report import Span
from hetero.spreading.run import Run
from tests.helpers import ROOT, python, script

# What users get from a call, and never name.
RESULTS = {
    "launch": Launcher,
    "explanation": Explanation,
    "comparison": Comparison,
    "run": Run,
    "span": Span,
    "report": Profile,
    "row": ProfileRow,
    "tape": Tape,
}
MADE_BY_USERS = (ht.List, ht.Stream)


def spelt(name, value, is_method=False):
    if not (inspect.isfunction(value) or value in MADE_BY_USERS):
        return name
    parameters = list(inspect.signature(value).parameters.values())[is_method:]
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return name + re.sub(r"<class '(.+?)'>", r"\1", str(bare))


def members(name, kind):
    """Each with its docstring. A field is described by its class's."""
    fields = dict.fromkeys(inspect.get_annotations(kind), kind)
    for member, value in (vars(kind) | fields).items():
        if kind is ht.Array and member in LATE_METHODS:  # NumPy's, which docs/numpy.md lists
            continue
        if not member.startswith("_") and (member in fields or hasattr(kind, member)):
            yield (
                spelt(f"{name}.{member}", None if member in fields else value, True),
                value.__doc__,
            )


def public(prefix="ht", module=ht):
    for name in module.__all__:
        value = getattr(module, name)
        yield spelt(f"{prefix}.{name}", value), value.__doc__
        if inspect.ismodule(value):
            yield from public(f"{prefix}.{name}", value)
        elif inspect.isclass(value):
            yield from members(name.lower(), value)


def everything():
    return dict([*public(), *(each for pair in RESULTS.items() for each in members(*pair))])


def test_the_reference_has_exactly_the_public_names_and_signatures():
    listed = re.findall(r"(?m)^\| `(.+?)` \|", (ROOT / "docs/reference.md").read_text())
    ours = [each for each in listed if not each.startswith("hetero.torch.")]
    assert sorted(ours) == sorted(everything())


def test_the_reference_has_exactly_the_names_for_pytorch():
    listed = re.findall(
        r"(?m)^\| `(hetero\.torch\..+?)` \|", (ROOT / "docs/reference.md").read_text()
    )
    found = dict(public("hetero.torch", pytest.importorskip("hetero.torch")))
    assert listed == list(found) and all(found.values())


def test_every_public_name_has_a_docstring():
    assert [name for name, text in everything().items() if not text] == []


def test_what_is_imported_late_is_listed_and_found(tmp_path):
    path = script(
        tmp_path,
        """
        import sys
        print("hetero.spreading.run" in sys.modules, set(ht.__all__) <= set(dir(ht)))
        from hetero import *
        print(spread is ht.spread, linalg.matvec.__name__)
        """,
    )
    assert python(path).stdout.split() == ["False", "True", "True", "matvec"]
