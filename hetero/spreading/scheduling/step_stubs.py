"""Launch stubs that repeat a time step on the same resident arrays, with new numbers."""

from collections.abc import Callable
from typing import Any

from hetero.compiler.analysis.integers.jumps import deciding_inputs
from hetero.runtime.arguments.stand_ins import SpreadArray, stand_in_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.stubs import Stub, StubWriter
from hetero.runtime.support.packings import host_fields


def make_step_stub(launch: Launch, run: Callable[[list[dict[str, Any]]], None]) -> Stub:
    """`run` gets the `Scalars`. All the launch's arrays must be resident."""
    return _StepStubWriter(launch, launch.sizes).calling(run)


class _StepStubWriter(StubWriter):
    keeps_threads = False

    def _host_array(self, name: str, value: Any, leaf: int) -> None:
        self.require(f"{name} is {self.known(value)}")

    def _records(self, name: str, value: SpreadArray) -> None:
        self.require(f"{name} is {self.known(value)}")
        for _ in host_fields(stand_in_of(value)):
            next(self._leaves)

    def calling(self, run: Callable[[list[dict[str, Any]]], None]) -> Stub:
        # The tiles and the halos are those of the numbers on which indices depend.
        for key in (
            deciding_inputs(self.launch.specialisation.proved.function) & self.varying.keys()
        ):
            self.require(f"{key} == {self.known(self.launch.sizes[key])}")
        self._guard_rules(None)
        numbers = (f"{key!r}: {code}" for key, code in self.varying.items() if key != "operations")
        self.lines.append(f"{self.known(run)}([{{{', '.join(numbers)}}}])")
        stub: Stub = self._finished()
        return stub
