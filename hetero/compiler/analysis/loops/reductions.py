"""Finds the variables of a loop that can be computed in parts, which are then merged.

The parts may take the rounds in any mixture, as long as each does its own rounds in order.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import product

from hetero.compiler.analysis.loops.rounds import Round
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.builder import Builder
from hetero.compiler.ir.operations import COMBINATIONS, COMPARISONS, OPERATIONS, constant
from hetero.compiler.ir.types import BOOL

Partial = Sequence[ir.Atom]  # a value for each variable of a reduction

# Each of these updates its first operand, or `multiply_add` its last, by the operation on the
# right.
_UPDATES = {"subtract": "add", "multiply_add": "add", "guard": "bitwise_and"}
_LOGIC = ("bitwise_or", "bitwise_and", "bitwise_xor")
_MOST_MASKS = 4
# Every way in which a new value can compare with the best so far, as a pair (best, new).
_NAN = float("nan")
_CASES = ((0.0, 1.0), (1.0, 0.0), (0.0, 0.0), (0.0, _NAN), (_NAN, 0.0), (_NAN, _NAN))
_LARGER, _SMALLER, _TIE, _NEW_NAN, _OLD_NAN, _BOTH_NAN = range(len(_CASES))


class LoopReduction(ABC):
    """If `first` is the variables' values before the loop, their values after it are
    `merged(first, total)`, where `total` merges the results of all parts in any order.
    """

    variables: tuple[ir.Variable, ...]

    @abstractmethod
    def empty(self, first: Partial) -> Partial:
        """The values with which each part starts."""

    @abstractmethod
    def merged(self, builder: Builder, one: Partial, other: Partial) -> Partial: ...


class Fold(LoopReduction):
    """A sum or a product, an integer minimum or maximum, or an `and`, `or` or `xor`."""

    def __init__(self, variable: ir.Variable, operation: str) -> None:
        self.variables, self.operation = (variable,), operation

    def empty(self, first: Partial) -> Partial:
        identity = OPERATIONS[self.operation].identity
        return [constant(1 if identity is None else identity, first[0].type)]

    def merged(self, builder: Builder, one: Partial, other: Partial) -> Partial:
        return [builder.emit(self.operation, *one, *other)]


class Selection(LoopReduction):
    """Variables that some rounds overwrite together, as in `if x > best: best, place = x, p`.

    The first variable is the one that is compared, and the last is added here: it says which round
    was the last to overwrite them. Merging puts two parts in that order, and applies the loop's own
    test. So ties and NaN give what they give in one thread.
    """

    def __init__(self, variables: tuple[ir.Variable, ...], takes: tuple[bool, ...]) -> None:
        self.variables, self._takes = variables, takes  # the test's answer for each of `_CASES`

    def empty(self, first: Partial) -> Partial:
        return first

    def merged(self, builder: Builder, one: Partial, other: Partial) -> Partial:
        is_later = builder.emit("less", one[-1], other[-1])
        keeps = builder.emit("invert", self._test(builder, other[0], one[0]))
        wins = builder.emit("select", is_later, self._test(builder, one[0], other[0]), keeps)
        pairs = zip(other, one, strict=True)
        return [builder.emit("select", wins, *pair) for pair in pairs]

    def _test(self, builder: Builder, best: ir.Atom, new: ir.Atom) -> ir.Atom:
        if all(self._takes):
            return ir.Constant(True, BOOL)
        pair = (best, new) if self._takes[_LARGER] else (new, best)
        test = builder.emit("less_equal" if self._takes[_TIE] else "less", *pair)
        if not best.type.is_float:
            return test
        is_old_nan, is_new_nan = (builder.emit("not_equal", each, each) for each in (best, new))
        answers = [ir.Constant(each, BOOL) for each in self._takes]
        after_nan = builder.emit("select", is_new_nan, answers[_BOTH_NAN], answers[_OLD_NAN])
        test = builder.emit("select", is_new_nan, answers[_NEW_NAN], test)
        return builder.emit("select", is_old_nan, after_nan, test)


def find_reductions(round: Round, *, may_reorder: bool) -> list[LoopReduction]:
    """Return the round's reductions. Float sums count only if `may_reorder`.

    This may add variables and steps to the round.
    """
    finder = _ReductionFinder(round, may_reorder)
    found = [finder.of(variable) for variable in list(round.before) if variable is not round.rerun]
    if round.rerun in round.before:
        found.append(_ReductionFinder(round, may_reorder).of(round.rerun))
    return list(filter(None, found))


def _as_logic(select: ir.Assign, operation: str) -> tuple[ir.Atom, ir.Atom] | None:
    """The operands, if the select is `found or new`, or `found and new`, as the operation is."""
    found, *arms = select.operands
    if operation not in ("bitwise_or", "bitwise_and") or select.target.type != BOOL:
        return None
    is_or = operation == "bitwise_or"
    settled, new = arms if is_or else arms[::-1]
    return (found, new) if settled in (found, ir.Constant(is_or, BOOL)) else None


class _NoSelectionError(Exception):
    pass


class _ReductionFinder:
    def __init__(self, round: Round, may_reorder: bool) -> None:
        self.round, self.may_reorder = round, may_reorder
        self.reach = {each: round.dependents([old]) for each, old in round.before.items()}
        self.chain: set[ir.Atom] = set().union(*self.reach.values())
        singles = (step.body[0] for step in round.steps if len(step.body) == 1)
        self.made: dict[ir.Atom, ir.Assign]
        self.made = {each.target: each for each in singles if isinstance(each, ir.Assign)}

    def of(self, variable: ir.Variable) -> LoopReduction | None:
        """The reduction whose first variable this is, if there is one."""
        after, reach = self.round.after, self.reach
        group = [variable, *(e for e in reach if e is not variable and after[e] in reach[variable])]
        for other in reach:
            if other not in group[:1] and after[variable] in reach[other]:
                return None
        seen: set[ir.Atom] = set().union(*(reach[each] for each in group))
        is_seen = any(after[each] in seen for each in reach if each not in group)
        if is_seen or any(step.has_effect and step.reads & seen for step in self.round.steps):
            return None
        try:
            return (len(group) == 1 and self._fold(variable)) or self._selection(group)
        except _NoSelectionError:
            return None

    def _fold(self, variable: ir.Variable) -> Fold | None:
        is_exact = not variable.type.is_float
        operations = _LOGIC if variable.type == BOOL else (*COMBINATIONS, "multiply")
        for operation in operations if is_exact or self.may_reorder else ():
            if self._updates(self.round.after[variable], self.round.before[variable], operation):
                return Fold(variable, operation)
        return None

    def _updates(self, atom: ir.Atom, old: ir.Atom, operation: str) -> bool:
        """Whether the atom is `old`, combined by the operation with values from off the chain."""
        if not (made := self.made.get(atom)):
            return atom is old
        places = [place for place, each in enumerate(made.operands) if each in self.chain]
        if made.operation == "select" and (pair := _as_logic(made, operation)):
            return pair[1] not in self.chain and self._updates(pair[0], old, operation)
        if made.operation == "select":
            is_right = places == [1, 2]
        elif made.operation in _UPDATES:
            place = 2 if made.operation == "multiply_add" else 0
            is_right = _UPDATES[made.operation] == operation and places == [place]
        else:
            is_right = made.operation == operation and len(places) == 1
        return is_right and all(self._updates(made.operands[e], old, operation) for e in places)

    def _selection(self, group: list[ir.Variable]) -> Selection:
        """Run the chain on every case, to see when it overwrites the variables."""
        round, key = self.round, group[0]
        news = self._leaves(round.after[key]) - {round.before[key]}
        masks = list(
            dict.fromkeys(m for each in group for m in self._masks(round.after[each], news))
        )
        if len(masks) > _MOST_MASKS:
            raise _NoSelectionError
        tables = set()
        for answers in product((False, True), repeat=len(masks)):
            known: dict[ir.Atom, float] = dict(zip(masks, answers, strict=True))
            taken = [self._taken(group, news, known, case) for case in _CASES]
            if len(set(filter(None, taken))) > 1:  # the old value picks among new ones
                raise _NoSelectionError
            tables.add(tuple(map(bool, taken)))
        tables.discard((False,) * len(_CASES))
        if len(tables) != 1:
            raise _NoSelectionError
        (takes,) = tables
        if not all(takes):
            self._check_order(takes, news)
        return Selection((*group, self._last_round(key)), takes)

    def _check_order(self, takes: tuple[bool, ...], news: set[ir.Atom]) -> None:
        """`max(x, best)` takes a NaN and then drops it, so it is an order only without NaN."""
        new, *others = news
        if takes[_LARGER] == takes[_SMALLER] or others or new.type == BOOL:
            raise _NoSelectionError
        if new.type.is_float and takes[_OLD_NAN] and takes[_NEW_NAN]:
            if any(step.has_effect for step in self.round.steps):
                raise _NoSelectionError
            self.round.rerun_if(self.round.emit("not_equal", new, new))

    def _taken(
        self,
        group: list[ir.Variable],
        news: set[ir.Atom],
        masks: dict[ir.Atom, float],
        case: tuple[float, float],
    ) -> tuple[ir.Atom, ...]:
        """The values with which the variables are overwritten in this case, if they are."""
        known = masks | {self.round.before[group[0]]: case[0]} | dict.fromkeys(news, case[1])
        values = []
        for variable in group:
            atom = self.round.after[variable]
            while atom in self.chain and (made := self._select(atom)):
                atom = made.operands[1 if self._value(made.operands[0], known) else 2]
            if atom in self.chain and atom is not self.round.before[variable]:
                raise _NoSelectionError
            values += [atom] if atom not in self.chain else []
        if 0 < len(values) < len(group):
            raise _NoSelectionError
        return tuple(values)

    def _select(self, atom: ir.Atom) -> ir.Assign | None:
        made = self.made.get(atom) if atom in self.chain else None
        return made if made and made.operation == "select" else None

    def _leaves(self, atom: ir.Atom) -> set[ir.Atom]:
        made = self._select(atom)
        return set().union(*map(self._leaves, made.operands[1:])) if made else {atom}

    def _masks(self, atom: ir.Atom, news: set[ir.Atom]) -> list[ir.Atom]:
        """The conditions under the atom that do not depend on how the two values compare."""
        made = self.made.get(atom)
        if made and self._select(atom) and atom.type != BOOL:
            arms = [each for each in made.operands[1:] if each in self.chain]
            return [mask for each in (made.operands[0], *arms) for mask in self._masks(each, news)]
        if made and made.operation in COMPARISONS and set(made.operands) <= news | self.chain:
            return []
        is_logic = made and all(each.type == BOOL for each in made.operands)
        if made and is_logic:
            return [mask for each in made.operands for mask in self._masks(each, news)]
        return [atom] if isinstance(atom, ir.Variable) and atom not in self.chain else []

    def _value(self, atom: ir.Atom, known: dict[ir.Atom, float]) -> float:
        if atom in known:
            return known[atom]
        if isinstance(atom, ir.Constant) and atom.type == BOOL:
            return atom.value
        made = self.made.get(atom)
        if not (made and atom.type == BOOL):
            raise _NoSelectionError
        values = [self._value(each, known) for each in made.operands]
        if made.operation == "select":
            return values[1] if values[0] else values[2]
        if not (functions := OPERATIONS[made.operation].python):
            raise _NoSelectionError
        return bool(functions[0](*values))

    def _last_round(self, key: ir.Variable) -> ir.Variable:
        """Add a variable that is overwritten with the key, by a number that grows in each round."""
        round, counter = self.round, self.round.loop.target
        variable = ir.Variable("last_round", counter.type, mutable=True)
        old = round.carry(variable, ir.Constant(counter.type.lowest, counter.type))
        number = counter if round.loop.step > 0 else round.emit("invert", counter)

        def mirrored(atom: ir.Atom) -> ir.Atom:
            if made := self._select(atom):
                return round.emit("select", made.operands[0], *map(mirrored, made.operands[1:]))
            return old if atom in self.chain else number

        round.after[variable] = mirrored(round.after[key])
        return variable
