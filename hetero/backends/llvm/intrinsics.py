"""Turns generated Python into a function that numba, or numba.cuda, can compile."""

import ast
import math
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.extending import models, register_model

from hetero.backends.llvm.direct import DirectLowering
from hetero.backends.llvm.lowering import Lowering, llvm_type
from hetero.compiler.codegen.emitter import without_comments
from hetero.compiler.codegen.python import Intrinsic, Pointer, PythonSource
from hetero.compiler.ir.types import Type
from hetero.language.errors import CompileError

_MOST_LINES_FOR_NUMBA = 1000


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, type: Type) -> None:
        self.type = type
        super().__init__(f"hetero_{type}")


register_model(_Vector)(
    lambda manager, vector: models.PrimitiveModel(manager, vector, llvm_type(vector.type))
)


def numba_type(type: Type | Pointer | None) -> Any:
    if type is None:
        return types.none
    if isinstance(type, Pointer):
        return types.CPointer(numba_type(type.element))
    if type.lanes > 1:
        return _Vector(type)
    return types.boolean if type.kind == "b" else getattr(types, str(type))


def python_function(
    source: PythonSource, precision: str, lowering: type[Lowering], decorator: Callable[..., Any]
) -> Any:
    """Return the generated source as a function. `decorator` is numba's `intrinsic`, or CUDA's."""
    namespace: dict[str, Any] = {"__name__": "hetero_generated", "inf": math.inf, "nan": math.nan}
    try:
        if without_comments(source.text).count("\n") > _MOST_LINES_FOR_NUMBA:
            text, namespace["body"] = _as_one_call(source, precision, lowering, decorator)
        else:
            text = source.text
            for name, intrinsic in source.intrinsics.items():
                namespace[name] = _intrinsic(intrinsic, precision, lowering, decorator)
        exec(compile(text, "<hetero>", "exec"), namespace)
    # Python allows 20 nested loops and 100 levels of indentation, and passes add some of their own.
    except SyntaxError:
        raise CompileError(
            f"in kernel `{source.entry.removesuffix('_kernel')}`: with its helpers, it nests loops "
            "or branches too deeply. Keep to 12 loops, or split it into several kernels."
        ) from None
    return namespace[source.entry]


def _as_one_call(
    source: PythonSource, precision: str, lowering: type[Lowering], decorator: Any
) -> tuple[str, Any]:
    """Return a function that only calls `body()`, as text, and the intrinsic `body`.

    That intrinsic writes the whole kernel with `DirectLowering`, so numba sees just one statement.
    """
    definition: Any = ast.parse(source.text).body[0]

    def generate(builder: Any, _: Any) -> None:
        DirectLowering(builder, source, precision, lowering).function(definition)

    text = f"def {source.entry}({ast.unparse(definition.args)}): body()"
    return text, typed_intrinsic(decorator, types.none(), generate)


def typed_intrinsic(decorator: Any, signature: Any, generate: Callable[..., Any]) -> Any:
    """Make an intrinsic with one signature. `generate(builder, operands)` writes its code."""

    def lower(context: Any, builder: Any, _: Any, operands: Any) -> Any:
        result = generate(builder, operands)
        return context.get_dummy_value() if result is None else result

    # Numba matches operands against the Python parameters, so there must be one for each.
    parameters = "".join(f", operand_{place}" for place in range(len(signature.args)))
    return decorator(eval(f"lambda context{parameters}: answer", {"answer": (signature, lower)}))


@cache
def _intrinsic(
    intrinsic: Intrinsic, precision: str, lowering: type[Lowering], decorator: Any
) -> Any:
    return typed_intrinsic(
        decorator,
        numba_type(intrinsic.result)(*map(numba_type, intrinsic.operands)),
        lambda builder, operands: lowering(builder, intrinsic, precision).lower(operands),
    )
