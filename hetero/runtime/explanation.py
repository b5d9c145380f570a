"""What `kernel[shape].explain(...)` answers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hetero.compiler.ir import nodes as ir
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.plan import LaunchPlan, bytes_moved
from hetero.runtime.placement.dispatcher import Choice
from hetero.runtime.support import display


@dataclass(frozen=True, repr=False)
class Explanation:
    """Where a launch would run and why, which parameters it reads and writes, and what it costs."""

    _title: str
    device: Device
    reason: str
    reads: set[str]
    writes: set[str]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        rows = [
            f"  {name + ':':8}" + text.replace("\n", "\n" + " " * 10)
            for name, text in self._rows().items()
        ]
        return "\n".join([self._title, *rows])

    def _repr_html_(self) -> str:
        return display.table(self._title, self._rows())

    def _rows(self) -> dict[str, str]:
        return {
            "device": f"{self.device} ({self.device.model})",
            "reason": self.reason,
            "reads": ", ".join(sorted(self.reads)) or "nothing",
            "writes": ", ".join(sorted(self.writes)) or "nothing",
            "notes": "\n".join(self.notes),
        }


def explain(launch: Launch, choice: Choice) -> Explanation:
    specialisation, names = launch.specialisation, launch.arguments.names
    reads, writes = (
        {re.split(r"[.[]", names[leaf])[0] for leaf in leaves}
        for leaves in (specialisation.reads - launch.arguments.list_leaves, specialisation.writes)
    )
    title = f"{launch.name}[{', '.join(map(str, launch.shape)) or '()'}]"
    notes = (
        _notes(LaunchPlan(launch, state_of(choice.device).hardware.compiler))
        if launch.count
        else ["the launch is empty"]
    )
    return Explanation(title, choice.device, choice.reason, reads, writes, tuple(notes))


def _notes(plan: LaunchPlan) -> list[str]:
    launch = plan.launch
    up, down = map(display.size, bytes_moved(plan.pieces))
    notes = [f"moves {up} to the device, and {down} back"]
    for leaf in sorted(launch.snapshots):
        name = launch.arguments.names[leaf]
        notes.append(f"`{name}` overlaps an array that is written, so it is copied first")
    lifted = _lines(launch, (each.position for each in plan.variant.lifted))
    notes += [f"each round is a work-item of its own, in the loop at {line}" for line in lifted]
    notes.append(f"schedule: {plan.program.schedule}")
    for reason, position in plan.program.schedule.obstacles:
        notes.append(", at ".join([reason, *_lines(launch, [position])]))
    checks = _lines(launch, (failure.position for failure in plan.program.failures))
    notes += [f"a check is left in at {line}" for line in checks] or ["no checks are left in"]
    doubles = _lines(launch, (each.position for each in launch.specialisation.float64_statements))
    return notes + [f"float64 is used at {line}" for line in doubles]


def _lines(launch: Launch, positions: Iterable[ir.Position | None]) -> list[str]:
    """Describe each position once. A line outside the kernel's own function also gets its file."""
    code = launch.definition.function.__code__
    own = {(code.co_filename, line) for _, _, line in code.co_lines()}

    def described(position: ir.Position) -> str:
        file = "" if position[:2] in own else f" of {position.filename}"
        return f"line {position.line}{file}: {position.text.strip()}"

    return list(dict.fromkeys(described(each) for each in positions if each))
