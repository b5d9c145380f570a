"""What a pass is, and how a list of passes is run.

A pass is a function that takes a kernel's body and the `Compilation`, and returns the new body:

    @optimisation
    def drop_prints(body: ir.Body, compilation: Compilation) -> ir.Body:
        return tuple(each for each in body if not isinstance(each, ir.Print))

The decorator turns the function into a `Pass` of the same name, so another pass calls it as
`drop_prints.run(body, compilation)`. It runs only once it is in a list in `compiler/pipelines/`.
That example sees only the outermost statements. `ir.builder.Rewriter` visits the nested ones too.
"""

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hetero.compiler.analysis.integers.assumptions import LARGE, Assumptions, Sample
from hetero.compiler.analysis.integers.partitioning import Interior
from hetero.compiler.analysis.integers.ranges import Ranges
from hetero.compiler.directives import Directives
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import show
from hetero.compiler.ir.verifier import verify
from hetero.compiler.program import Side
from hetero.compiler.schedule import Schedule
from hetero.compiler.scheduling.lifted_loops import LiftedLoop
from hetero.compiler.settings import DISABLE, DUMP, VERIFY, disabled_passes, is_set
from hetero.compiler.strides import StrideSpecialisation
from hetero.compiler.target import GRID, Target


@dataclass
class Compilation:
    """A kernel on its way through a pipeline, and all that a pass may need to know about it."""

    function: ir.Function
    precision: str  # "standard", "exact" or "fast"
    directives: Directives = Directives()  # noqa: RUF009
    target: Target = Target(GRID)  # noqa: RUF009
    schedule: Schedule = Schedule()  # noqa: RUF009
    strides: Mapping[ir.Buffer, StrideSpecialisation] = field(default_factory=dict)
    # A pass may add conditions here. The code then runs only for launches that meet them.
    assumptions: Assumptions = field(default_factory=lambda: Assumptions(allowed=False))
    sample: Sample = LARGE  # the sizes of a typical launch, which should meet those conditions

    # What one pass leaves for a later one.
    ranges: Ranges | None = None  # the range analysis of the kernel as its author wrote it
    interior: Interior | None = None  # the range analysis for ids away from the ends of a row
    known_values: dict[ir.Variable, ir.Atom] = field(default_factory=dict)  # for `simplify`
    lifted: LiftedLoop | None = None  # the loop that has become the last axis of `function`
    launch_axes: tuple[ir.Axis, ...] = ()  # while `function` has others in their place
    has_32_bit_ids: bool = False
    are_items_brief: bool = False  # each work-item is known to end within a fraction of a second
    are_items_repeatable: bool = False  # running a work-item twice changes nothing

    # What the passes leave for the backend.
    group_threads: tuple[int, int, int] | None = None  # if the code needs one shape of group
    cover: tuple[Side, ...] = ()  # `Program` explains these three
    stages: tuple[int, ...] = (1,)
    most_registers: int = 0
    failures: list[ir.Failure] = field(default_factory=list)
    prints: list[ir.Print] = field(default_factory=list)

    def with_body(self, body: ir.Body) -> ir.Function:
        return replace(self.function, body=body)

    def choose(self, **choices: Any) -> None:
        """Set some fields of the schedule."""
        self.schedule = self.schedule._replace(**choices)


Run = Callable[[ir.Body, Compilation], ir.Body]


class Pass(NamedTuple):
    name: str
    run: Run
    is_optional: bool
    schedule_without: Mapping[str, Any]  # what turning it off does to the schedule


OPTIMISATIONS: dict[str, Pass] = {}


def required(run: Run) -> Pass:
    """Make a function a pass without which the kernel would not compile, or would be wrong."""
    return Pass(run.__name__, run, False, {})


def optimisation(run: Run) -> Pass:
    """Make a function a pass that only gains speed, and so can be turned off."""
    return applies_schedule()(run)


def applies_schedule(**schedule_without: Any) -> Callable[[Run], Pass]:
    """Make a function an optimisation that carries out some choice of the schedule.

    The keywords are the values that the schedule's fields get if the pass is turned off. For
    example, `vectorise` has `vector_width=1`, so that later passes do not expect SIMD lanes.
    """

    def register(run: Run) -> Pass:
        OPTIMISATIONS[run.__name__] = Pass(run.__name__, run, True, schedule_without)
        return OPTIMISATIONS[run.__name__]

    return register


def run_passes(passes: Iterable[Pass], compilation: Compilation) -> ir.Function:
    disabled = _checked(disabled_passes())
    is_verified, is_dumped = is_set(VERIFY), is_set(DUMP)
    for each in passes:
        if each.name in disabled:
            compilation.choose(**each.schedule_without)
            continue
        before, start = compilation.function.body, time.perf_counter()
        body = each.run(before, compilation)
        compilation.function = compilation.with_body(body)  # the pass may have changed the axes
        if is_dumped:
            _dump(each.name, time.perf_counter() - start, before, compilation.function)
        if is_verified and body is not before:
            verify(compilation.function, after=each.name)
    return compilation.function


def _checked(disabled: frozenset[str]) -> frozenset[str]:
    if unknown := disabled - OPTIMISATIONS.keys():
        raise ValueError(
            f"{DISABLE} names {min(unknown)!r}, which is no optimisation. These can be turned "
            f"off: {', '.join(sorted(OPTIMISATIONS))}."
        )
    return disabled


def _dump(name: str, seconds: float, before: ir.Body, function: ir.Function) -> None:
    heading, text = f"# {function.name} after {name}, {seconds * 1e3:.2f} ms", show(function.body)
    print(
        f"{heading}: no change" if text == show(before) else f"{heading}\n{text}", file=sys.stderr
    )
