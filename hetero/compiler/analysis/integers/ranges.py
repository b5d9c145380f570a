"""Range analysis: one walk through a kernel finds what is known of each integer and comparison.

The result decides which bounds checks are removed, so a wrong answer is a memory bug. The answer
"unknown" is always safe.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hetero.caching import cached_property
from hetero.compiler.analysis.integers import monotonicity, transfer
from hetero.compiler.analysis.integers.assumptions import LARGE, SIZED, SMALL, Assumptions
from hetero.compiler.analysis.integers.facts import Facts, Interval, Relation, between
from hetero.compiler.analysis.integers.symbolic import (
    Factor,
    Formula,
    floor_divided,
    formula,
    symbol,
)
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.nodes import operands
from hetero.compiler.ir.operations import COMPARISONS
from hetero.compiler.ir.types import BOOL, INT32, INT64, Type
from hetero.compiler.ir.walk import AnyStatement, definitions, target, walk, with_bodies

# If an index can exceed this even in a small launch, then only its type bounds it. Assuming that
# such an index is in range would almost never hold.
_LARGEST_LIKELY_INDEX = 2**30

Relations = tuple[Relation, ...] | None  # None means that this case cannot happen


class Truth(NamedTuple):
    """What follows from a boolean being true, and from its being false."""

    if_true: Relations = ()
    if_false: Relations = ()


Known = Formula | Truth | None  # what is known of an integer, a boolean and a float, in that order


class State(NamedTuple):
    """What is known at one place: relations between integers, and each mutable variable's value."""

    facts: Facts
    mutables: dict[ir.Variable, Known]


class Verdict(NamedTuple):
    """What the analysis could not rule out for one check, and what code must therefore handle."""

    may_be_negative: bool
    may_fail: bool


class Ranges:
    """The range analysis of one function. Creating it runs it.

    `values` has what is known of each immutable variable, and `facts_at` what holds before each
    statement. `replacements` maps a variable to a simpler atom with the same value, and `verdicts`
    has the outcome of each check. All of it holds only for launches that meet `assumptions`, to
    which the analysis adds conditions as it goes.
    """

    def __init__(
        self,
        function: ir.Function,
        assumptions: Assumptions,
        numbers: Mapping[str, Any] | None = None,
    ) -> None:
        """With `numbers` for the inputs, the result is tighter but holds only for that launch.

        An input that always follows from others may have a formula there.
        """
        self.assumptions, self._numbers, self._body = assumptions, numbers or {}, function.body
        self.values: dict[ir.Variable, Known] = {}
        self.facts_at: dict[ir.Statement, Facts] = {}  # unreachable statements have no entry
        self.replacements: dict[ir.Variable, ir.Atom] = {}
        self.cannot_wrap: set[ir.Variable] = set()
        self.divisions: dict[ir.Variable, ir.Assign] = {}  # each can stand for an `int(k / n)`
        self.verdicts: dict[ir.Statement, Verdict] = {}
        self.statement: ir.Statement | None = None  # the one that is being analysed
        self._definitions: dict[str, Interval] = {}
        self._exits: dict[ir.Label, list[State]] = {}
        # A log of changed mutable variables; a join looks only at these.
        self._changes: list[ir.Variable] = []
        for axis in function.axes:
            origin = self.formula(axis.origin)
            ends = (origin, origin + self.formula(axis.extent) - 1)
            self.values[axis.id] = self._local(between(*ends), INT64)
            if function.group:
                groups = between(*(floor_divided(end, formula(axis.side)) for end in ends))
                self.values[axis.group] = self._local(groups, INT64)
                self.values[axis.local] = self._local(between(0, axis.side - 1), INT64)
        self.ids = [self.factor(axis.id) for axis in function.axes]
        self._run(function.body, State(Facts(self._definitions), {}))

    def can_reach(self, statement: ir.Statement) -> bool:
        """Whether a statement may run. It has to be one of those that were analysed, not a copy."""
        if statement not in self.facts_at and statement not in self._statements:
            raise AssertionError(
                "internal compiler error: a pass has rewritten the IR between the range analysis "
                "and the pass that applies it. Move it in compiler/pipelines/."
            )
        return statement in self.facts_at

    def with_bodies(
        self, statement: AnyStatement, change: Callable[[ir.Body], ir.Body]
    ) -> AnyStatement:
        """Change the bodies of a statement, and keep the facts that hold before it."""
        changed = with_bodies(statement, change)
        self.facts_at[changed] = self.facts_at[statement]
        return changed

    def is_open(self, branch: ir.If) -> bool:
        """Whether data decides the branch. An analysis with `numbers` then follows both arms."""
        return branch.condition in self._from_memory

    @cached_property
    def _from_memory(self) -> set[ir.Atom | None]:
        found: set[ir.Atom | None] = set()
        for statement in walk(self._body):
            if isinstance(statement, ir.Load) or not found.isdisjoint(operands(statement)):
                found.add(target(statement))
        return found

    @cached_property
    def _statements(self) -> set[ir.Statement]:
        return set(walk(self._body))

    def formula(self, atom: ir.Atom) -> Formula:
        """Return the formula of an immutable integer."""
        if isinstance(atom, ir.Constant):
            return formula(int(atom.value))
        if isinstance(atom, ir.Input) and atom.key in self._numbers:
            return formula(n if isinstance(n := self._numbers[atom.key], Formula) else int(n))
        known = symbol(atom) if isinstance(atom, ir.Input) else self.values[atom]
        assert isinstance(known, Formula)
        return known

    def factor(self, counter: ir.Variable) -> Factor:
        """Return the symbol that stands for an id or a loop counter in formulas."""
        return next(self.formula(counter).symbols())

    def fits(self, value: Formula, type: Type, facts: Facts) -> bool:
        """Return whether `value` is in the range of `type`. This may add an assumption."""
        if type.holds(*value.limits):
            return True
        low, high = facts.interval(value)
        # In `i * n + k` with an int32 `n`, the user has chosen a type that holds every index.
        steps = (value.split(id)[0] for id in self.ids) if type == INT32 else ()
        samples = (LARGE, SIZED) if any(each.value is None for each in steps) else (LARGE,)
        return self.assumptions.grant(low - type.lowest, -high + type.highest, if_true_of=samples)

    def at_most(self, left: Formula, right: Formula, facts: Facts, operation: str) -> bool | None:
        """Return True if `left <= right` always holds, False if it never does, and else None.

        `operation` is the operation that asks. Only subclasses use it.
        """
        for answer, gap in ((True, right - left), (False, left - right - 1)):
            if gap.limits[0] >= 0 or self.assumptions.know(facts.interval(gap).low):
                return answer
        return None

    def _local(self, interval: Interval, type: Type) -> Formula:
        """Return a new symbol for a varying value, of which only the interval is known."""
        interval = interval.shortened()
        low, high = (
            max(interval.low.limits[0], type.lowest),
            min(interval.high.limits[1], type.highest),
        )
        factor = Factor(f"local_{len(self._definitions)}", min(low, high), high, is_local=True)
        self._definitions[factor] = interval
        return formula(factor)

    def _unknown(self, type: Type) -> Known:
        if type.is_integer:
            return self._local(between(type.lowest, type.highest), type)
        return Truth() if type == BOOL else None

    def _known(self, atom: ir.Atom, state: State) -> Known:
        if isinstance(atom, ir.Variable) and atom.mutable:
            return state.mutables[atom] if atom in state.mutables else self._unknown(atom.type)
        if atom.type.is_integer:
            return self.formula(atom)
        if isinstance(atom, ir.Constant) and atom.type == BOOL:
            return Truth(if_false=None) if atom.value else Truth(if_true=None)
        return self.values.get(atom) if isinstance(atom, ir.Variable) else None

    # --- control flow. A state of None means that nothing gets there.

    def _run(self, body: ir.Body, state: State | None) -> State | None:
        for statement in body:
            if state is None:
                break
            self.facts_at[statement], self.statement = state.facts, statement
            state = _VISITORS.get(type(statement), Ranges._other)(self, statement, state)
        return state

    def _other(self, statement: ir.Statement, state: State) -> State | None:
        if result := target(statement):
            self.values[result] = self._unknown(result.type)
        return None if isinstance(statement, ir.Fail) else state

    def _exit(self, statement: ir.Exit, state: State) -> None:
        self._exits[statement.label].append(state)

    def _block(self, block: ir.Block, state: State) -> State | None:
        self._exits[block.label], start = [], len(self._changes)
        end = self._run(block.body, _fork(state, ()))
        return self._join(state, [*self._exits.pop(block.label), end], start)

    def _if(self, branch: ir.If, state: State) -> State | None:
        truth = self._known(branch.condition, state)
        assert isinstance(truth, Truth)
        if self._numbers and self.is_open(branch):  # its loads may have been moved out of it
            truth = Truth()
        arms = zip((branch.body, branch.otherwise), truth, strict=True)
        start = len(self._changes)
        ends = [self._run(body, _fork(state, relations)) for body, relations in arms]
        return self._join(state, ends, start)

    def _forget(self, body: ir.Body, state: State, counter: ir.Variable | None = None) -> State:
        """Return a state that holds at the start of every round of the loop with this body."""
        moving, mutables = monotonicity.Trends(body, counter), dict(state.mutables)
        for variable in dict.fromkeys(map(target, walk(body))):
            if variable is None or variable not in mutables:
                continue
            self._changes.append(variable)
            if isinstance(known := mutables.pop(variable), Formula):
                trend, start = moving.of(variable), state.facts.interval(known)
                reach = self._reach(trend, start)
                if counter and trend == monotonicity.TO_COUNTER:
                    reach = start.hull(state.facts.interval(self.formula(counter)))
                mutables[variable] = (
                    self._local(reach, INT64) if reach else self._unknown(variable.type)
                )
        return State(state.facts, mutables)

    def _reach(self, trend: str, start: Interval) -> Interval | None:
        """Return the values that a loop can give a variable which it moves only one way."""
        if trend == monotonicity.TO_ZERO:
            return start.hull(between(0, 0))
        far = monotonicity.FARTHEST_START
        is_near = max(-start.low.limits[0], start.high.limits[1]) <= far
        if trend not in (monotonicity.UP, monotonicity.DOWN) or not is_near:
            return None
        return (
            between(start.low, far + far // 2)
            if trend == monotonicity.UP
            else between(-far - far // 2, start.high)
        )

    def _loop(self, loop: ir.Loop, state: State) -> None:
        self._run(loop.body, self._forget(loop.body, state))

    def _for(self, loop: ir.For, state: State) -> State:
        start, stop = self.formula(loop.start), self.formula(loop.stop)
        first, last = (start, stop - 1) if loop.step > 0 else (stop + 1, start)
        if loop.step > 1 and start.is_fixed and stop.is_fixed:
            last = start + floor_divided(last - start, formula(loop.step)) * loop.step
        interval = between(state.facts.interval(first).low, state.facts.interval(last).high)
        counter = self.values[loop.target] = self._local(interval, loop.target.type)
        state = self._forget(loop.body, state, loop.target)
        relations = [Relation(first, counter), Relation(counter, last)]
        relations += [Relation(each, counter) for each in transfer.looser_ends(first, "maximum")]
        relations += [Relation(counter, each) for each in transfer.looser_ends(last, "minimum")]
        if loop.step > 0 and first.value == 0:
            relations += transfer.within_slice(counter, stop)
        self._run(
            loop.body,
            _fork(
                state,
                [each for each in relations if not (each.left.is_fixed or each.right.is_fixed)],
            ),
        )
        return state

    def _join(self, before: State, ends: Sequence[State | None], start: int) -> State | None:
        """Return what holds where several paths meet, given the state at the end of each.

        `start` is how many changes of variables had been noted when the paths parted.
        """
        states = [state for state in ends if state is not None]
        if len(states) <= 1:
            return states[0] if states else None
        learnt = [state.facts.path[len(before.facts.path) :] for state in states]
        mutables = dict(states[0].mutables)
        for variable in dict.fromkeys(self._changes[start:]):
            knowns = [state.mutables.get(variable, ...) for state in states]
            if any(known is ... for known in knowns):
                mutables.pop(variable, None)
            elif any(known is not knowns[0] for known in knowns):
                mutables[variable] = self._either(
                    variable.type, knowns, [each.facts for each in states], learnt
                )
        return State(before.facts.given(_common(learnt) or ()), mutables)

    def _either(
        self,
        type: Type,
        knowns: list[Any],
        facts: list[Facts],
        learnt: Sequence[tuple[Relation, ...]],
    ) -> Known:
        """Return what is known of a value that is `knowns[k]` on the path where `facts[k]` hold."""
        if type == BOOL:
            sides = zip(*knowns, strict=True)
            return Truth(*(_common(map(_both, learnt, side)) for side in sides))
        if not type.is_integer or all(known == knowns[0] for known in knowns):
            return knowns[0] if type.is_integer else None
        hull, *others = map(Facts.interval, facts, knowns)
        for other in others:
            hull = hull.hull(other)
        return self._local(hull, type)

    # --- checks

    def _index(self, check: ir.Index, state: State) -> State:
        """Try to prove that an index is in range, if need be by assuming it of the launch."""
        index, length, facts = self.formula(check.index), self.formula(check.length), state.facts
        low, high = facts.interval(index)
        grant = self.assumptions.grant
        is_positive = grant(low, if_true_of=(SMALL, SIZED))
        is_bounded = max(-low.evaluate(SMALL), high.evaluate(SMALL)) < _LARGEST_LIKELY_INDEX
        gaps = [length - 1 - index] if is_positive else [length - 1 - index, length + index]
        margins = [facts.interval(gap).low for gap in gaps]
        # A length that varies may be zero for some work-item, however the launch is sized.
        samples = () if length.is_fixed else (SMALL, SIZED)
        is_safe = all(map(self.assumptions.know, margins)) or (
            is_bounded and grant(*margins, if_true_of=samples)
        )
        self.verdicts[check] = Verdict(not is_positive, not is_safe)
        last = facts.interval(length).high - 1
        if is_positive:
            self.values[check.target] = index
        elif facts.is_at_most(index, formula(-1)):
            self.values[check.target] = index + length
        else:
            self.values[check.target] = self._local(between(0, last), check.target.type)
        if is_safe or check.failure is None:
            return state
        wrapped = self.formula(check.target)
        return state._replace(
            facts=facts.given([Relation(formula(0), wrapped), Relation(wrapped, length - 1)])
        )

    def _fits(self, check: ir.Fits, state: State) -> State:
        low, high = state.facts.interval(self.formula(check.value))
        margins = (low - check.type.lowest, -high + check.type.highest)
        self.verdicts[check] = Verdict(
            False, not self.assumptions.grant(*margins, if_true_of=(SMALL,))
        )
        return state

    # --- operations

    def _assign(self, statement: ir.Assign, state: State) -> State:
        if division := self._as_integer_division(statement, state.facts):
            statement = self.divisions[statement.target] = division
        result, operation = statement.target, statement.operation
        knowns: list[Any] = [self._known(atom, state) for atom in statement.operands]
        if operation == "copy":
            known = knowns[0]
        elif operation == "select":
            known = self._select(statement, state.facts, *knowns)
        elif result.type == BOOL:
            known = self._boolean(operation, knowns, state.facts)
        elif result.type.is_integer and isinstance(knowns[0], Formula):
            known = self._integer(statement, knowns, state.facts)
        elif result.type.is_integer and isinstance(knowns[0], Truth):
            known = self._local(between(0, 1), result.type)
        else:
            known = self._unknown(result.type)
        (state.mutables if result.mutable else self.values)[result] = known
        if result.mutable:
            self._changes.append(result)
        if not result.mutable and isinstance(known, Truth) and None in known:
            self.replacements[result] = ir.Constant(known.if_false is None, BOOL)
        if not result.mutable and isinstance(known, Formula) and known.value is not None:
            self.replacements[result] = ir.Constant(known.value, result.type)
        return state

    def _as_integer_division(self, statement: ir.Assign, facts: Facts) -> ir.Assign | None:
        """`int(k / n)` is `k // n`, if float64 holds `k` exactly and neither is negative."""
        if not (pair := transfer.truncated_ratio(statement, self._made)):
            return None
        (low, high), divisor = facts.interval(self.formula(pair[0])), self.formula(pair[1])
        is_exact = divisor.is_fixed and all(map(self.assumptions.know, (low, -high + 2**52)))
        if is_exact and self.assumptions.grant(divisor - 1, if_true_of=(SMALL,)):
            return ir.Assign(statement.target, "floor_divide", pair, position=statement.position)
        return None

    @cached_property
    def _made(self) -> dict[ir.Atom, ir.Assign]:
        return definitions(self._body)

    def _select(self, statement: ir.Assign, facts: Facts, truth: Truth, *knowns: Known) -> Known:
        if truth.if_true is None or truth.if_false is None:
            return knowns[truth.if_true is None]
        learnt = (truth.if_true, truth.if_false)
        narrowed = (
            [facts.given(each) for each in learnt] if statement.target.type.is_integer else []
        )
        return self._either(statement.target.type, list(knowns), narrowed, learnt)

    def _boolean(self, operation: str, knowns: list[Any], facts: Facts) -> Truth:
        if operation in COMPARISONS and isinstance(knowns[0], Formula):
            return self._comparison(operation, knowns[0], knowns[1], facts)
        if operation == "invert":
            return Truth(*knowns[0][::-1])
        if operation in ("bitwise_and", "bitwise_or"):
            order = 1 if operation == "bitwise_and" else -1
            both, either = zip(knowns[0][::order], knowns[1][::order], strict=True)
            return Truth(*(_both(*both), _common(either))[::order])
        return Truth()

    def _comparison(self, operation: str, left: Formula, right: Formula, facts: Facts) -> Truth:
        if operation in ("less", "less_equal"):
            left = left + int(operation == "less")
            answer = self.at_most(left, right, facts, operation)
            return Truth(
                None if answer is False else (Relation(left, right),),
                None if answer is True else (Relation(right + 1, left),),
            )
        differ = (
            self.at_most(left, right, facts, operation) is False
            or self.at_most(right, left, facts, operation) is False
        )
        truth = Truth(
            None if differ else (Relation(left, right), Relation(right, left)),
            None if left == right else (Relation(left, right, differs=True),),
        )
        return truth if operation == "equal" else Truth(*truth[::-1])

    def _integer(self, statement: ir.Assign, values: list[Formula], facts: Facts) -> Known:
        result, operation = statement.target, statement.operation
        if (kept := self._kept_operand(operation, values, facts)) is not None:
            self.replacements[result] = statement.operands[kept]
            return values[kept]
        exact = transfer.exact(operation, values)
        if exact is not None and self.fits(exact, result.type, facts):
            self.cannot_wrap.add(result)
            if divisor := transfer.divisor_of(exact):
                return self._local(between(0, divisor - 1), result.type)
            return (
                exact
                if transfer.is_small(exact)
                else self._local(facts.interval(exact), result.type)
            )
        intervals = [facts.interval(value) for value in values]
        if operation in ("floor_divide", "mod"):
            is_positive = self.assumptions.grant(intervals[1].low - 1, if_true_of=(SMALL,))
            if not is_positive:
                return self._unknown(result.type)
        bounds = transfer.bounds(operation, intervals)
        if bounds is None:
            return self._unknown(result.type)
        if all(value.is_fixed for value in values) and bounds.low == bounds.high:
            return bounds.low
        value = self._local(bounds, result.type)
        if operation in ("minimum", "maximum") or (
            operation == "floor_divide" and values[1].is_fixed
        ):
            next(value.symbols()).origin = (operation, values[0], values[1])
        return value

    def _kept_operand(self, operation: str, values: list[Formula], facts: Facts) -> int | None:
        """Return the position of the operand that is certainly the result, if there is one."""
        if operation in ("minimum", "maximum"):
            for small in (0, 1):
                if self.at_most(values[small], values[1 - small], facts, operation):
                    return small if operation == "minimum" else 1 - small
        if operation == "mod" and self.at_most(values[0], values[1] - 1, facts, operation):
            return 0 if self.at_most(formula(0), values[0], facts, operation) else None
        return None


_VISITORS: dict[type, Callable[[Ranges, Any, State], State | None]] = {
    ir.Assign: Ranges._assign,
    ir.If: Ranges._if,
    ir.Block: Ranges._block,
    ir.Exit: Ranges._exit,
    ir.Loop: Ranges._loop,
    ir.For: Ranges._for,
    ir.Index: lambda ranges, check, state: ranges._index(check, state),  # a subclass extends it
    ir.Fits: Ranges._fits,
}


def _fork(state: State, relations: Iterable[Relation] | None) -> State | None:
    """Return the state inside a branch where `relations` hold, or None if it never runs."""
    return None if relations is None else State(state.facts.given(relations), dict(state.mutables))


def _both(first: Relations, second: Relations) -> Relations:
    return None if first is None or second is None else first + second


def _common(cases: Iterable[Relations]) -> Relations:
    """Return the relations that hold in every case that can happen."""
    possible = [case for case in cases if case is not None]
    if not possible:
        return None
    return tuple(
        dict.fromkeys(each for each in possible[0] if all(each in case for case in possible[1:]))
    )
