"""What the two emitters share: the walk, the indentation, and the user's lines as comments."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import TypeVar, cast

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import Names
from hetero.compiler.program import Program

Emit = TypeVar("Emit", bound=Callable[..., object])


def _entry_name(name: str) -> str:
    """The name that tools such as Nsight show. The suffix keeps it clear of any keyword."""
    word = re.sub(r"^[^A-Za-z]+", "", re.sub(r"[^A-Za-z0-9_]+", "_", name))
    return f"{word[:64] or 'value'}_kernel"


class Emitter(ABC):
    comment: str

    def __init__(self, program: Program) -> None:
        self.program = program
        self.entry = _entry_name(program.function.name)
        self.names = Names()
        self.lines: list[str] = []
        self._depth = 0
        self._quoted: tuple[str, int] | None = None

    @abstractmethod
    def statement(self, statement: ir.Statement) -> None: ...

    def line(self, *texts: str) -> None:
        self.lines += ["    " * self._depth + text for text in texts]

    @contextmanager
    def indented(self) -> Iterator[None]:
        self._depth += 1
        yield
        self._depth -= 1

    def body(self, statements: ir.Body) -> None:
        with self.indented():
            for statement in statements:
                self._quote(statement.position)
                self.statement(statement)

    def _quote(self, position: ir.Position | None) -> None:
        """Print the user's line as a comment, unless it was the last line that was quoted."""
        if position and position[:2] != self._quoted:
            self._quoted = position[:2]
            # A line break would end the comment, and a backslash or trigraph could extend it.
            text = re.sub(r"[^ -~]|[\\?]", "_", position.text.strip())[:100]
            self.line(f"{self.comment} line {position.line}: {text}")


def emitted_once(emit: Emit) -> Emit:
    """Make an emitter keep its result in the program, with which it goes to the disk cache."""

    @wraps(emit)
    def remembered(program: Program, *options: object, **named: object) -> object:
        key = repr((emit.__name__, options, named))
        if key not in program.emitted:
            program.emitted[key] = emit(program, *options, **named)
        return program.emitted[key]

    return cast(Emit, remembered)


def without_comments(source: str) -> str:
    """Remove the quoted lines, so that a kernel that moves within its file keeps its cache key."""
    return re.sub(r"(?m)^ *(#|//) line .*\n", "", source)
