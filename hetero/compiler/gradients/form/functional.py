"""The functional form of the IR, in which gradients are worked out.

It has no mutable variable and no `Exit`. A branch or a loop gives its results as outputs instead,
so each value has one definition, and any part can be copied, or cut down to what a value needs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder, freeze
from hetero.compiler.ir.nodes import bodies, node, operands
from hetero.compiler.ir.operations import constant
from hetero.compiler.ir.types import BOOL, Type
from hetero.compiler.ir.walk import is_global_write, target, walk, with_bodies, with_operands

TRUE, FALSE = ir.Constant(True, BOOL), ir.Constant(False, BOOL)

Atoms = tuple[ir.Atom, ...]
Variables = tuple[ir.Variable, ...]
Names = dict[ir.Atom, ir.Atom]
Path = tuple[ir.Statement, ...]  # the statements round one, the outermost first


@node
class Conditional(ir.Statement):
    """`outputs` get `results` if the condition holds, and else `other_results`."""

    outputs: Variables
    condition: ir.Atom
    body: ir.Body
    results: Atoms
    otherwise: ir.Body
    other_results: Atoms

    operand_fields = ("condition", "results", "other_results")
    body_fields = ("body", "otherwise")


@node
class FoldLoop(ir.Statement):
    """`params` start as `inits`, and each round's `results` replace them. `outputs` are the last.

    The counter counts like `range`, or if `stop` is None, is not used. A round in which `goes_on`
    is false is the last. A loop that has `goes_on` counts its rounds, in its first param.
    """

    outputs: Variables
    counter: ir.Variable
    start: ir.Atom
    stop: ir.Atom | None
    step: int
    inits: Atoms
    params: Variables
    body: ir.Body
    results: Atoms
    goes_on: ir.Atom | None = None
    may_reorder: bool = False
    is_rare: bool = False

    operand_fields = ("start", "stop", "inits", "results", "goes_on")
    body_fields = ("body",)


@node
class Duplicate(ir.Variable):
    """A variable of a copy. What an analysis has found of `origin` holds for it too."""

    origin: Any = None


class Arm(NamedTuple):
    """Statements, and the values that they give."""

    body: ir.Body
    results: Atoms


def origin_of(atom: ir.Atom) -> ir.Atom:
    return atom.origin if isinstance(atom, Duplicate) else atom


def duplicate(variable: ir.Variable) -> ir.Variable:
    return Duplicate(variable.hint, variable.type, origin=origin_of(variable))


def zero(type: Type) -> ir.Constant:
    return constant(0, type)


def defined_by(statement: ir.Statement) -> Variables:
    if isinstance(statement, FoldLoop):
        return (statement.counter, *statement.params, *statement.outputs)
    if isinstance(statement, Conditional):
        return statement.outputs
    return (result,) if (result := target(statement)) else ()


def definers(body: ir.Body) -> dict[ir.Atom, ir.Statement]:
    return {variable: each for each in walk(body) for variable in defined_by(each)}


def with_paths(body: ir.Body, path: Path = ()) -> Iterator[tuple[ir.Statement, Path]]:
    for statement in body:
        yield statement, path
        for inner in bodies(statement):
            yield from with_paths(inner, (*path, statement))


def copied(body: ir.Body, names: Names) -> ir.Body:
    """Copy a body with new variables, which are added to `names`. It may rename others already."""

    def renamed(variables: Variables) -> Variables:
        return tuple(names[each] for each in variables)  # type: ignore[misc]

    def copy(statement: Any) -> ir.Statement:
        names.update((each, duplicate(each)) for each in defined_by(statement))
        statement = with_bodies(statement, lambda inner: copied(inner, names))
        statement = with_operands(statement, lambda atom: names.get(atom, atom))
        changes: dict[str, Any] = {}
        if isinstance(statement, FoldLoop):
            changes = {"counter": names[statement.counter], "params": renamed(statement.params)}
        if isinstance(statement, FoldLoop | Conditional):
            changes["outputs"] = renamed(statement.outputs)
        elif result := target(statement):
            changes["target"] = names[result]
        return replace(statement, **changes)  # type: ignore[no-any-return]

    return tuple(map(copy, body))


def rewritten(body: ir.Body, change: Callable[[Any], Iterable[ir.Statement]]) -> ir.Body:
    """Replace each statement with what `change` gives. The bodies inside it are done first."""
    inner = (with_bodies(each, lambda arm: rewritten(arm, change)) for each in body)
    return tuple(new for each in inner for new in change(each))


def is_write(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Store | ir.Atomic)


def is_effect(statement: ir.Statement) -> bool:
    """Whether a kernel needs it, although no value depends on it."""
    return is_global_write(statement) or isinstance(statement, ir.Barrier | ir.Fail)


def written_in(body: ir.Body) -> set[ir.Buffer]:
    return {each.buffer for each in walk(body) if isinstance(each, ir.Store | ir.Atomic)}


def read_in(body: ir.Body) -> set[ir.Buffer]:
    return {each.buffer for each in walk(body) if isinstance(each, ir.Access) and target(each)}


def pruned(
    body: ir.Body, is_wanted: Callable[[ir.Statement], bool], values: Iterable[ir.Atom] = ()
) -> ir.Body:
    """Keep the statements that are wanted, and all that they and `values` depend on."""
    liveness = Liveness(body, [*filter(is_wanted, walk(body)), *values])
    return liveness.kept(body)


class Liveness:
    """Finds the statements and variables that some roots need. A load needs its array's writes."""

    def __init__(self, body: ir.Body, roots: Iterable[object]) -> None:
        self.needed: set[object] = set()
        self._needs: dict[object, list[object]] = defaultdict(list)
        for statement, path in with_paths(body):
            self._needs[statement] += path[-1:]
            self._note(statement)
        waiting = list(roots)
        while waiting:
            if (thing := waiting.pop()) not in self.needed:
                self.needed.add(thing)
                waiting += self._needs.get(thing, ())

    def _note(self, statement: ir.Statement) -> None:
        needs = self._needs
        for variable in defined_by(statement):
            needs[variable].append(statement)
        if isinstance(statement, Conditional):
            needs[statement].append(statement.condition)
            sides = zip(statement.outputs, statement.results, statement.other_results, strict=True)
            for output, *given in sides:
                needs[output] += given
        elif isinstance(statement, FoldLoop):
            needs[statement] += (statement.start, statement.stop, statement.goes_on)
            needs[statement] += statement.params[: statement.goes_on is not None]
            for place, param in enumerate(statement.params):
                needs[param] += (statement.inits[place], statement.results[place])
                needs[statement.outputs[place]].append(param)
        else:
            needs[statement] += operands(statement)
        if isinstance(statement, ir.Access):
            if is_write(statement):
                needs[statement.buffer].append(statement)
            if result := target(statement):
                needs[result].append(statement.buffer)

    def kept(self, body: ir.Body) -> ir.Body:
        needed = (each for each in body if each in self.needed)
        return tuple(self._trimmed(with_bodies(each, self.kept)) for each in needed)

    def _trimmed(self, statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, Conditional):
            keys, fields = statement.outputs, ["outputs", "results", "other_results"]
        elif isinstance(statement, FoldLoop):
            keys, fields = statement.params, ["outputs", "results", "inits", "params"]
        else:
            return statement
        keeps = [each in self.needed for each in keys]
        changes: dict[str, Any] = {e: tuple(compress(getattr(statement, e), keeps)) for e in fields}
        return replace(statement, **changes)


def used_in(body: ir.Body, results: Collection[ir.Atom] = ()) -> set[ir.Atom]:
    return {*results, *(atom for each in walk(body) for atom in operands(each))}


class FunctionalBuilder(Builder):
    def arm(self, write: Callable[[], Iterable[ir.Atom]]) -> Arm:
        """Collect the statements that `write` adds, and the values that it returns."""
        position = self.position
        with self.into() as draft:
            results = tuple(write())
        self.position = position
        return Arm(freeze(draft), results)

    def join(self, condition: ir.Atom, first: Arm, second: Arm) -> Atoms:
        """Add a branch, and return its outputs. A value that both arms give needs no output."""
        pairs = list(zip(first.results, second.results, strict=True))
        if not (first.body or second.body):
            return tuple(a if a == b else self.emit("select", condition, a, b) for a, b in pairs)
        outputs = {(a, b): ir.Variable(_hint(a, b), a.type) for a, b in pairs if a != b}
        results, others = (tuple(pair[side] for pair in outputs) for side in (0, 1))
        self.add(
            Conditional((*outputs.values(),), condition, first.body, results, second.body, others)
        )
        return tuple(outputs.get(pair, pair[0]) for pair in pairs)

    def only_if(self, condition: ir.Atom, write: Callable[[], object]) -> None:
        """Add a branch with one arm and no outputs."""
        self.join(condition, self.arm(lambda: (write(), ())[1]), Arm((), ()))

    def repeat(
        self,
        start: ir.Atom,
        stop: ir.Atom,
        inits: Sequence[ir.Atom],
        write: Callable[[ir.Variable, Variables], Iterable[ir.Atom]],
    ) -> Variables:
        """Add a loop over a range. `write` takes the counter and the params, and gives results."""
        counter, params = ir.Variable("round", start.type), alike(inits)
        body, results = self.arm(lambda: write(counter, params))
        outputs = alike(inits)
        self.add(FoldLoop(outputs, counter, start, stop, 1, (*inits,), params, body, results))
        return outputs

    def fetch(self, buffer: ir.Buffer, *indices: ir.Atom) -> ir.Variable:
        self.add(ir.Load(buffer, indices, result := ir.Variable(buffer.name, buffer.type)))
        return result


def alike(atoms: Iterable[ir.Atom]) -> Variables:
    """A new variable of the type of each atom."""
    return tuple(ir.Variable(_hint(each), each.type) for each in atoms)


def _hint(*atoms: ir.Atom) -> str:
    return next((each.hint for each in atoms if isinstance(each, ir.Variable)), "t")
