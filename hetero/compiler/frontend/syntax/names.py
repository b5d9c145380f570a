"""Looks up names: local variables, those of enclosing functions, globals and builtins."""

import builtins

from hetero.compiler.frontend import captures
from hetero.compiler.frontend.core import joins
from hetero.compiler.frontend.core.context import Context
from hetero.compiler.frontend.core.values import Diagnostic, Value
from hetero.compiler.frontend.objects import outer


class UnsetVariable(Diagnostic):
    """A variable is read before any assignment to it.

    Inside a loop this is not yet an error, since a later line may set it for the next round.
    """


def look_up(context: Context, name: str) -> Value:
    """Return the value of a local variable, a closure's variable, a global or a builtin."""
    function = context.frame.function
    if key := context.frame.scope.key(name):
        if key not in context.variables:
            raise UnsetVariable(f"`{name}` is read before it is ever set. Assign it first.")
        return joins.usable(context.variables[key], f"`{name}`")
    name = mangled(context, name)
    if cell := captures.cell_of(function, name):
        value = outer.read(context, cell, "cell_contents", name)
    else:
        value = outer.read(context, function.__globals__, name, name)
        value = value or outer.read(context, vars(builtins), name, name, may_change=False)
    if value is None:
        raise Diagnostic(
            f"`{name}` is not defined. Import or define it, or pass it as an argument."
        )
    return value


def mangled(context: Context, name: str) -> str:
    """Return the name that Python uses. Inside a class, `__name` becomes `_Class__name`."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    code = context.frame.function.__code__
    known = (*code.co_freevars, *captures.names_in(code))
    return name if name in known else next((e for e in known if e.endswith(name)), name)
