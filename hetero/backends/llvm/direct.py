"""Lowers generated Python to LLVM one statement at a time, for kernels too long for numba.

Numba spends a millisecond on each statement, and its analyses grow faster than the number of
branches. Generated Python needs none of them: it has only `if`, `while True`, copies, and calls of
intrinsics whose types are known. The intrinsics go through the same `Lowering` either way.
"""

import ast
from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from hetero.backends.llvm.lowering import Lowering, Value, llvm_type
from hetero.compiler.codegen.python import PythonSource
from hetero.compiler.ir.types import BOOL

# LLVM goes over the whole function again after each loop that it unrolls, so many loops are slow.
_MOST_UNROLLED_LOOPS = 100


class DirectLowering:
    """Lowers one function. A variable that changes, or outlives its branch, lives on the stack."""

    def __init__(
        self, builder: Any, source: PythonSource, precision: str, lowering: type[Lowering]
    ) -> None:
        self._builder, self._source = builder, source
        self._precision, self._lowering = precision, lowering
        self._slots: dict[str, Value] = {}
        self._values: dict[str, Value] = {}
        self._in_slots: set[str] = set()
        self._loop_count = 0
        self._entry = llvm.IRBuilder(builder.function.entry_basic_block)
        self._entry.position_at_start(builder.function.entry_basic_block)
        self._end = builder.append_basic_block()

    def function(self, definition: ast.FunctionDef) -> None:
        """Write the body into the function that numba is making, which has the same parameters."""
        names = [each.arg for each in definition.args.args]
        values = self._builder.function.args[::-1]  # Numba puts its own parameters first.
        self._in_slots = _needing_slots(definition)
        start = self._builder.append_basic_block()
        self._builder.branch(start)
        self._builder.position_at_end(start)
        for name, value in zip(reversed(names), values, strict=False):
            self._assign(name, value)
        self._body(definition.body, after_loop=None, following=self._end)
        self._builder.position_at_end(self._end)

    def _body(self, body: Sequence[ast.stmt], after_loop: Any, following: Any) -> None:
        for statement in body:
            if not self._builder.block.is_terminated:
                self._statement(statement, after_loop)
        if not self._builder.block.is_terminated:
            self._builder.branch(following)

    def _statement(self, statement: ast.stmt, after_loop: Any) -> None:
        builder = self._builder
        match statement:
            case ast.Assign([ast.Name(name)], value):
                self._assign(name, self._value(value))
            case ast.Expr(value):
                self._value(value)
            case ast.If(test, body, otherwise):
                first, second, after = (builder.append_basic_block() for _ in range(3))
                builder.cbranch(self._value(test, BOOL), first, second)
                for block, arm in ((first, body), (second, otherwise)):
                    builder.position_at_end(block)
                    self._body(arm, after_loop, after)
                builder.position_at_end(after)
            case ast.While(_, body):
                head, after = builder.append_basic_block(), builder.append_basic_block()
                builder.branch(head)
                builder.position_at_end(head)
                self._body(body, after, head)
                self._loop_count += 1
                if self._loop_count > _MOST_UNROLLED_LOOPS:
                    _keep_rolled(builder.module, builder.block.terminator)
                builder.position_at_end(after)
            case ast.Break():
                builder.branch(after_loop)
            case ast.Return():
                builder.branch(self._end)
            case _:
                assert isinstance(statement, ast.Pass)

    def _value(self, node: ast.expr, type: Any = None) -> Value:
        """Lower an expression. `type` is needed for a constant, or a variable not yet assigned."""
        match node:
            case ast.Call(ast.Name(name), arguments):
                intrinsic = self._source.intrinsics[name]
                operands = list(map(self._value, arguments, intrinsic.operands))
                return self._lowering(self._builder, intrinsic, self._precision).lower(operands)
            case ast.Name(name) if name in self._values:
                return self._values[name]
            case ast.Name(name) if name not in ("inf", "nan"):
                slot = self._slots.get(name) or self._slot(name, llvm_type(type))
                return self._builder.load(slot)
        return llvm_type(type)(
            float(ast.unparse(node)) if type.is_float else ast.literal_eval(node)
        )

    def _assign(self, name: str, value: Value) -> None:
        if name in self._in_slots:
            self._builder.store(value, self._slots.get(name) or self._slot(name, value.type))
        else:
            self._values[name] = value

    def _slot(self, name: str, type: Any) -> Value:
        slot = self._slots[name] = self._entry.alloca(type)
        self._entry.store(type(None), slot)
        return slot


def _keep_rolled(module: Any, back_edge: Any) -> None:
    """Tell LLVM not to unroll a loop. Its format needs a metadata node that refers to itself."""
    option = module.add_metadata(["llvm.loop.unroll.disable"])
    node = llvm.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, option)
    back_edge.set_metadata("llvm.loop", node)


def _needing_slots(definition: ast.FunctionDef) -> set[str]:
    """Find the variables that are assigned twice, or read where they may not be assigned."""
    assigned = {each.arg for each in definition.args.args}
    certain, found = set(assigned), set()

    def survey(body: Sequence[ast.stmt]) -> None:
        own = []
        for statement in body:
            value = getattr(statement, "value", None) or getattr(statement, "test", None)
            reads = value.args if isinstance(value, ast.Call) else [value]
            found.update({each.id for each in reads if isinstance(each, ast.Name)} - certain)
            if isinstance(statement, ast.If | ast.While):
                survey(statement.body)
                survey(statement.orelse)
            for target in getattr(statement, "targets", ()):
                (found if target.id in assigned else assigned).add(target.id)
                certain.add(target.id)
                own.append(target.id)
        certain.difference_update(own)

    survey(definition.body)
    return found
