"""The limits on a kernel's size. Past them, compiling would take minutes or exhaust the stack."""

from collections.abc import Iterable, Iterator
from typing import Any

from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Value
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import bodies
from hetero.compiler.signature import MOST_ITEMS, TOO_MANY_ITEMS

DEEPEST_CALL = 40
_MOST_OPERATIONS = 20_000
# Steps of the translation, which repeats a loop's body when a variable's type widens.
_MOST_STEPS = 160_000
_MOST_BITS = 2**16
_DEEPEST_NESTING = 64

_TOO_LARGE = (
    "it is too large: with its helpers inlined and its loops over tuples unrolled, a kernel may "
    f"have {_MOST_OPERATIONS:,} operations. Loop over a range or an array, or split the kernel."
)
_TOO_MANY_TRIES = (
    " A loop counts twice if a variable changes type in it, so start each total in its final "
    "type, as in np.float32(0)."
)
_TOO_DEEP = (
    f"its branches and loops nest more than {_DEEPEST_NESTING} deep, helpers included. "
    "Use `and`, `elif` or an early `return`."
)


def check_steps(context: Context, steps: int) -> None:
    if steps > _MOST_STEPS:
        raise Diagnostic(_TOO_LARGE + _TOO_MANY_TRIES * (context.loop_depth > 3))


def check_body(context: Context, body: ir.Body) -> None:
    """Refuse a body that is too long or too deep, and point at the first line past the limit."""
    position = None
    for count, (statement, depth) in enumerate(_with_depths(body, 0), start=1):
        position = statement.position or position
        if count > _MOST_OPERATIONS or depth > _DEEPEST_NESTING:
            context.position = position
            raise Diagnostic(_TOO_LARGE if count > _MOST_OPERATIONS else _TOO_DEEP)


def check_tuple(items: Iterable[Any]) -> None:
    """Refuse a tuple with too many items, counting those of nested tuples.

    The items may be the front end's values, or plain Python objects.
    """
    waiting = list(items)
    for item in waiting:  # the list grows while the loop runs
        inner = getattr(item, "items", ()) if isinstance(item, Value) else item
        waiting += inner if isinstance(inner, tuple) else ()
        if len(waiting) > MOST_ITEMS:
            raise Diagnostic(TOO_MANY_ITEMS)


def check_constant(bits: int) -> None:
    if bits > _MOST_BITS:
        raise Diagnostic(
            f"an integer constant may have {_MOST_BITS:,} bits. Compute this before the launch."
        )


def _with_depths(body: ir.Body, depth: int) -> Iterator[tuple[ir.Statement, int]]:
    for statement in body:
        # A block counts as neither an operation nor a level.
        is_label = isinstance(statement, ir.Block)
        if not is_label:
            yield statement, depth
        for inner in bodies(statement):
            yield from _with_depths(inner, depth + (not is_label))
