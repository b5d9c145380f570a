"""Refuses a barrier that only a part of a group may reach."""

from hetero.compiler.analysis.uniformity import within_group
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import excerpt
from hetero.language.errors import CompileError


def check_barriers(function: ir.Function) -> None:
    for uniformity in within_group(function.body, function.axes):
        for statement, cause in uniformity.causes.items():
            if isinstance(statement, ir.Barrier | ir.Collective):
                raise CompileError(
                    f"in kernel `{function.name}`: the whole group has to wait at this barrier, "
                    f"but only a part of it may get here.\n{excerpt(statement.position)}\n"
                    f"That depends on this condition, which differs between work-items:\n"
                    f"{excerpt(cause.position)}\n"
                    "Put only the work under the condition, and the barrier after it."
                )
