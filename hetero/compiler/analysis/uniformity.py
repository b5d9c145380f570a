"""How values and control flow differ between neighbouring work-items on the last axis."""

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.types import INT64
from hetero.compiler.ir.walk import bodies, operands, target

Enclosing = tuple[ir.Statement, ...]


class Uniformity:
    """A value's step is what it grows by from one work-item to the next: 0 if they all share it,
    None if there is no such number. A branch, block or loop is divergent if only some of the
    work-items that reach it may run a part of it.
    """

    def __init__(self, body: ir.Body, id: ir.Variable) -> None:
        self._steps: dict[ir.Atom, int | None] = {id: 1}
        self.divergent: set[ir.Statement] = set()
        self.masked: dict[ir.Statement, ir.Variable] = {}  # assignments that only some may make
        self._places: list[tuple[ir.Statement, Enclosing]] = []
        self._scopes: dict[ir.Atom, set[ir.Statement]] = {}
        self._survey(body, ())
        while self._update():
            pass

    def step(self, atom: ir.Atom) -> int | None:
        return self._steps.get(atom, 0)

    def _survey(self, body: ir.Body, enclosing: Enclosing) -> None:
        for statement in body:
            self._places.append((statement, enclosing))
            for atom in (*operands(statement), target(statement)):
                if isinstance(atom, ir.Variable) and atom.mutable:
                    # Its scope is what encloses all its uses. Who skips that never needs it.
                    self._scopes.setdefault(atom, set(enclosing)).intersection_update(enclosing)
            for inner in bodies(statement):
                self._survey(inner, (*enclosing, statement))

    def _update(self) -> bool:
        before = (dict(self._steps), len(self.divergent))
        for statement, enclosing in self._places:
            self._update_control(statement, enclosing)
            if (result := target(statement)) is None:
                continue
            step = self._step_of(statement)
            if result.mutable:
                if self.divergent.intersection(enclosing) - self._scopes[result]:
                    self.masked[statement] = result
                varies = step != 0 or statement in self.masked or self.step(result) is None
                step = None if varies else 0
            self._steps[result] = step
        return before != (self._steps, len(self.divergent))

    def _update_control(self, statement: ir.Statement, enclosing: Enclosing) -> None:
        if isinstance(statement, ir.If | ir.For):
            if any(self.step(atom) != 0 for atom in operands(statement)):
                self.divergent.add(statement)
        elif isinstance(statement, ir.Exit):
            for place, block in enumerate(enclosing):
                is_target = isinstance(block, ir.Block) and block.label is statement.label
                if is_target and self.divergent.intersection(enclosing[place + 1 :]):
                    self.divergent.add(block)

    def _step_of(self, statement: ir.Statement) -> int | None:
        atoms = operands(statement)
        steps = [step for atom in atoms if (step := self.step(atom)) is not None]
        if len(steps) < len(atoms):
            return None
        if not any(steps):
            return 0
        # Only int64 arithmetic keeps a step even when it wraps, as addresses do.
        if not isinstance(statement, ir.Assign) or statement.target.type != INT64:
            return None
        signs = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "copy": (1,)}
        if statement.operation in signs:
            step = sum(map(int.__mul__, signs[statement.operation], steps))
        elif statement.operation == "multiply" and (known := _constants(atoms)):
            step = sum(steps) * known[0]
        else:
            return None
        return step if abs(step) < 2**31 else None


def _constants(atoms: list[ir.Atom]) -> list[int]:
    return [int(atom.value) for atom in atoms if isinstance(atom, ir.Constant)]
