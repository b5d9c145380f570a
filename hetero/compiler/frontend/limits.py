"""How large a kernel may be. Past these, compiling would take minutes, or exhaust the stack."""

from collections.abc import Iterable
from typing import Any

from hetero.compiler.frontend.values import Refusal
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import bodies, walk

DEEPEST_CALL = 40
_MOST_OPERATIONS = 20_000
_MOST_STEPS = 80_000  # of the translation, which goes over a loop again when a type widens
_MOST_ITEMS = 4096
_DEEPEST_NESTING = 64

_TOO_LARGE = (
    "it is too large: with its helpers inlined and its loops over tuples unrolled, a kernel may "
    f"have {_MOST_OPERATIONS:,} operations. Loop over a range or an array, or split the kernel."
)


def check_steps(steps: int) -> None:
    if steps > _MOST_STEPS:
        raise Refusal(_TOO_LARGE)


def check_body(body: ir.Body) -> None:
    if sum(1 for _ in walk(body)) > _MOST_OPERATIONS:
        raise Refusal(_TOO_LARGE)
    if _depth(body) > _DEEPEST_NESTING:
        raise Refusal(
            f"its branches and loops nest more than {_DEEPEST_NESTING} deep, helpers included. "
            "Use `and`, `elif` or an early `return`."
        )


def check_tuple(items: Iterable[Any]) -> None:
    """Of values, or of Python's own objects. Tuples within it count with all their items."""
    waiting = list(items)
    for item in waiting:  # grows as it goes
        inner = getattr(item, "items", item if type(item) is tuple else ())
        waiting += inner if isinstance(inner, tuple) else ()
        if len(waiting) > _MOST_ITEMS:
            raise Refusal(f"a tuple may have {_MOST_ITEMS:,} items in all. Pass an array instead.")


def _depth(body: ir.Body) -> int:
    depths = (
        _depth(inner) + (not isinstance(each, ir.Block)) for each in body for inner in bodies(each)
    )
    return max(depths, default=0)
