"""Stores the compiler's results in the disk cache, as pickles.

The body of a function is the only large part of a result, and a launch seldom needs it. So it is
unpickled at its first use, which lets a long kernel load as quickly as a short one.
"""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import Any

from hetero.backends import cache as disk
from hetero.backends.locks import compiling
from hetero.compiler.analysis.integers.symbolic import Factor, Formula
from hetero.compiler.ir import nodes as ir

# Objects that the loading process has already, by name. An entry holds only their names, since the
# IR compares inputs and buffers by identity, and a copy of one would not do.
Shared = Mapping[Any, object]


def load(key: str, shared: Shared) -> Any:
    """What `save` stored under `key`, or None."""
    content = disk.look_up(key)
    return _EntryReader(content, shared).load() if content else None


def save(key: str, value: object, shared: Shared) -> None:
    file = io.BytesIO()
    writer = _EntryWriter(file, shared)
    try:
        writer.dump(value)
        writer.dump(writer.bodies)  # one pickler writes both, so they can refer to the same objects
    except RecursionError:  # a kernel that nests so deeply is compiled again in each process
        return
    disk.store(key, file.getvalue())


class _EntryWriter(pickle.Pickler):
    """Writes shared objects as their names, and sets the bodies of functions aside."""

    def __init__(self, file: io.BytesIO, shared: Shared) -> None:
        self.bodies: list[ir.Body] = []
        self._names = {id(value): name for name, value in shared.items()}
        self.dispatch_table: dict[type, Callable[[Any], Any]] = {
            **dict.fromkeys(map(type, shared.values()), self._reduce_shared),
            **dict.fromkeys((ir.Function, _StoredFunction), self._reduce_function),
            Formula: lambda formula: (Formula, (formula.terms,)),
            Factor: lambda factor: (Factor, (str(factor), factor.low, factor.high), vars(factor)),
        }
        super().__init__(file, pickle.HIGHEST_PROTOCOL)

    def _reduce_shared(self, value: object) -> Any:
        if id(value) in self._names:
            return _EntryReader.shared, (self._names[id(value)],)
        return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)

    def _reduce_function(self, function: ir.Function) -> Any:
        number = len(self.bodies)
        self.bodies.append(function.body)
        return _EntryReader.function, (function.name, function.axes, function.group, number)


class _EntryReader(pickle.Unpickler):
    """Reads an entry's first pickle at once, and its second when a body is asked for."""

    def __init__(self, content: bytes, shared: Shared) -> None:
        super().__init__(io.BytesIO(content))
        self._shared = shared
        self._bodies: list[ir.Body] | None = None

    def find_class(self, module: str, name: str) -> Any:
        """Where an entry names a method of this class, it means that of this reader."""
        if module == __name__:
            return getattr(self, name.rpartition(".")[2])
        return super().find_class(module, name)

    def shared(self, name: object) -> object:
        return self._shared[name]

    def function(self, name: str, axes: Any, group: Any, number: int) -> ir.Function:
        function = _StoredFunction(name, axes, (), group)
        del function.body
        function.load_body = lambda: self._body(number)
        return function

    def _body(self, number: int) -> ir.Body:
        with compiling:
            if self._bodies is None:
                self._bodies = self.load()
            return self._bodies[number]


class _StoredFunction(ir.Function):
    """A function whose body has not been unpickled yet."""

    load_body: Callable[[], ir.Body]

    def __getattr__(self, name: str) -> Any:
        if name != "body":
            raise AttributeError(name)
        object.__setattr__(self, "body", self.load_body())
        return self.body
