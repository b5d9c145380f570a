"""Where a kernel's IR comes from: a Python function, or a function that writes the IR itself."""

import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import replace
from types import FunctionType
from typing import Any

from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.walk import with_bodies
from hetero.compiler.kernel_ir import GivenArguments, KernelBuilder, KernelIR
from hetero.compiler.signature import Signature


class KernelSource(ABC):
    """Makes the IR of one kernel, for any signature."""

    def __init__(self, function: Any) -> None:
        self.function: Any = function  # the kernel takes its name and docstring from this

    @property
    def name(self) -> str:
        """What messages and profiles call the kernel."""
        return str(self.function.__name__)

    @property
    def is_positional(self) -> bool:
        """Whether a call without keywords gives exactly one value for each parameter."""
        return True

    @property
    @abstractmethod
    def parameters(self) -> inspect.Signature:
        """The parameters that a launch passes arguments for."""

    @property
    @abstractmethod
    def identity(self) -> object:
        """All that decides the IR, apart from the signature and what the IR lists as its `reads`.

        The disk cache goes by this. It may hold numbers, strings, dtypes, functions and tuples.
        With anything else in it, the kernel is compiled again in each process.
        """

    @abstractmethod
    def build(self, signature: Signature, arguments: GivenArguments) -> KernelIR:
        """The arguments are the first launch's. Any size that it compiles in must go in `fixed`."""


class PythonFunction(KernelSource):
    """A kernel written in Python, which the front end translates."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self._read_from: tuple[object, ...] = ()

    @property
    def parameters(self) -> inspect.Signature:
        """They may change: a notebook that reloads a module alters its functions in place."""
        function, keywords = self.function, self.function.__kwdefaults__ or {}
        now = (function.__code__, function.__defaults__, *keywords, *keywords.values())
        if len(now) != len(self._read_from) or any(map(operator.is_not, now, self._read_from)):
            self._parameters = inspect.signature(function, follow_wrapped=False)
            self._read_from = now
        return self._parameters

    @property
    def is_positional(self) -> bool:
        code = self.function.__code__
        return not (code.co_kwonlyargcount or code.co_flags & inspect.CO_VARARGS)

    @property
    def identity(self) -> object:
        return self.function

    def build(self, signature: Signature, arguments: GivenArguments) -> KernelIR:
        # A process that finds all its kernels in the disk cache never imports the front end.
        from hetero.compiler.frontend.translate import translate

        return translate(self.function, signature, arguments)


class DirectedFunction(PythonFunction):
    """A kernel of hetero's own that has directives, and whose loops may all be reordered."""

    def __init__(self, function: Any, directives: Directives) -> None:
        super().__init__(function)
        self._directives = directives

    def build(self, signature: Signature, arguments: GivenArguments) -> KernelIR:
        made = super().build(signature, arguments)
        function = replace(made.function, body=_unordered(made.function.body))
        return made._replace(function=function, directives=self._directives)


def _unordered(body: ir.Body) -> ir.Body:
    statements = (with_bodies(each, _unordered) for each in body)
    return tuple(replace(e, may_reorder=True) if isinstance(e, ir.For) else e for e in statements)


class IRFunction(KernelSource):
    """A kernel whose IR is written by `function(builder, *details, *parameters)`. For example:

        def apply(builder, operation, out, a):
            i = builder.global_id()
            builder.set_element(out, [i], builder.emit(operation, builder.element(a, [i])))

        root = Kernel(Definition(IRFunction(apply, "sqrt"), None, "standard", checked=True))

    `details` tell apart the kernels that one function writes. The disk cache knows the function's
    code, the details and hetero's own source, so the IR must depend on nothing else.
    """

    def __init__(self, function: Any, *details: Hashable) -> None:
        if function.__closure__:
            raise TypeError(f"`{function.__name__}` is a closure. Pass its variables as details.")
        super().__init__(function)
        self._details = details
        declared = list(inspect.signature(function).parameters.values())
        self._parameters = inspect.Signature(declared[1 + len(details) :])

    @property
    def parameters(self) -> inspect.Signature:
        return self._parameters

    @property
    def identity(self) -> object:
        return "IR", self.function, self._details

    def build(self, signature: Signature, arguments: GivenArguments) -> KernelIR:
        builder = KernelBuilder(signature)
        values = map(builder.parameter, self._parameters.parameters, signature.arguments)
        self.function(builder, *self._details, *values)
        return builder.finish(self.function.__name__)
