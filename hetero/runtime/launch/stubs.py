"""The fast path: a generated function that repeats a launch, if the new arguments allow it.

It checks that they have the same types, shapes and strides as before, and that nothing else the
launch relied on has changed. Then only addresses and scalars are left to pass. For a triad:

    def shortcut(arguments):
        argument_0, argument_1, ... = arguments
        if not (type(argument_0) is known_0 and argument_0.shape == known_2 and ...): return False
        data_0 = words[id(argument_0) + 16 >> 3]
        ...
        known_9(data_0, data_1, data_2, known_10, scalar_3)
        return True
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import count
from types import CodeType
from typing import Any

import numpy as np

from hetero.compiler.analysis.integers.symbolic import Formula
from hetero.compiler.frontend.captures import MISSING, Capture
from hetero.compiler.ir.types import INT64
from hetero.compiler.signature import (
    ArgumentType,
    ArrayType,
    ListType,
    NumberType,
    RecordType,
    TupleType,
    input_key,
)
from hetero.runtime import registry
from hetero.runtime.arguments.flattening import AnyArray, as_array, fields_of
from hetero.runtime.arguments.lists import ListArgument, Rerun, state_of_list
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import Repeat
from hetero.runtime.memory.storage import DeviceArgument, Region

Stub = Callable[[tuple[Any, ...]], bool]

# NumPy takes a microsecond to tell an array's address. It is the first field after the object's
# header, which NumPy's binary interface fixes, so it is read from there.
_WORDS = memoryview((ctypes.c_char * (sys.maxsize & -8)).from_address(0)).cast("B").cast("P")
_ADDRESS = f"words[id({{}}) + {object.__basicsize__} >> 3]"

# So does `os.environ` to find that a variable is not set; this is the dict behind it.
_ENVIRONMENT = os.environ._data  # type: ignore[attr-defined]
_VARIABLE = os.environ.encodekey(registry.VARIABLE)

# How far the work may drift, through scalars, before threads and device are chosen anew.
DRIFT = 4


def make_stub(launch: Launch, device: Device, repeat: Repeat) -> Stub:
    stub: Stub = Writer(launch, repeat.inputs).for_repeat(device, repeat)
    return stub


def make_list_stub(launch: Launch, rerun: Rerun) -> Stub:
    """`rerun` makes launches of its own, which check overlaps and conditions."""
    stub: Stub = Writer(launch, launch.sizes).for_rerun(rerun)
    return stub


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text, "<hetero launch>", "exec")


class Writer:
    """No text of the user's gets into the code: values go by name, through `known`."""

    parameters = "arguments"

    def __init__(self, launch: Launch, inputs: Mapping[str, Any]) -> None:
        self.launch = launch
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"words": _WORDS, "scope": scope, "MISSING": MISSING}
        self._leaves, self._variables = count(), count()
        self.varying: dict[str, str] = {}  # an expression for each input that may change
        self.addresses: dict[int, str] = {}
        self._regions: list[int] = []
        self._lists: list[str] = []
        arrays = launch.arguments.arrays.values()
        self.may_dispatch = not scope.device and all(
            isinstance(each, np.ndarray) for each in arrays
        )
        self.check_arguments()
        self.namespace |= {key: inputs[key] for key in inputs.keys() - self.varying.keys()}

    def for_repeat(self, device: Device, repeat: Repeat) -> Any:
        self.check_overlaps()
        self._check_races()
        self._check_conditions(repeat)
        self.check_work()
        self._run(device, repeat)
        return self._finished()

    def for_rerun(self, rerun: Rerun) -> Any:
        self._check_races()
        self.check_work()
        self.check_scope()
        self.lines.append(f"{self.known(rerun)}(arguments, [{', '.join(self._lists)}])")
        return self._finished()

    def _finished(self) -> Any:
        text = "\n    ".join([f"def stub({self.parameters}):", *self.lines, "return True"])
        exec(_compiled(text), self.namespace)
        return self.namespace.pop("stub")

    def known(self, value: object) -> str:
        name = f"known_{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def require(self, *tests: str) -> None:
        self.lines.append(f"if not ({' and '.join(tests)}): return False")

    def check_arguments(self) -> None:
        self._unpack("arguments", self.launch.arguments.given, self.launch.arguments.types)
        self._check_surroundings()

    def _require_type(self, name: str, value: object) -> None:
        self.require(f"type({name}) is {self.known(type(value))}")

    def _unpack(self, whole: str, values: Iterable[Any], types: tuple[ArgumentType, ...]) -> None:
        names = [f"argument_{next(self._variables)}" for _ in types]
        self.require(f"len({whole}) == {len(names)}")
        self.lines.append(f"[{', '.join(names)}] = {whole}")
        for name, value, kind in zip(names, values, types, strict=True):
            if isinstance(kind, TupleType):
                self._require_type(name, value)
                self._unpack(name, value, kind.items)
            elif isinstance(value, ListArgument):
                self._list(name, value)
            elif isinstance(kind, ListType) and kind.parts:
                self._require_type(name, value)
                self._unpack(f"{name}.parts", value.parts, kind.parts.items)
            elif isinstance(kind, NumberType):
                self._number(name, value, kind, next(self._leaves))
            elif isinstance(kind, RecordType):
                self._records(name, value)
            elif isinstance(value, DeviceArgument):
                self._require_type(name, value)
                self._region(f"{name}._region", value._region, next(self._leaves))
            elif isinstance(kind, ArrayType):
                self._host_array(name, value, next(self._leaves))
            else:
                self.require(f"{name} is {self.known(value)}")

    def _list(self, name: str, value: ListArgument) -> None:
        self._require_type(name, value)
        form = self.known(state_of_list(value).form)
        self.require(f"{self.known(state_of_list)}({name}).form == {form}")
        for other in self._lists:
            self.require(f"{name} is not {other}")
        for _ in self.launch.arguments.list_parameters[len(self._lists)].leaves:
            next(self._leaves)
        self._lists.append(name)

    def _number(self, name: str, value: object, kind: NumberType, leaf: int) -> None:
        self._require_type(name, value)
        key = input_key("scalar", leaf)
        self.varying[key] = key
        plain = f"int({name})" if kind.kind in "biu" and type(value) is not int else name
        self.lines.append(f"{key} = {name}.real" if kind.kind == "c" else f"{key} = {plain}")
        if kind.kind == "c":
            self.varying[input_key("imaginary", leaf)] = f"{name}.imag"
        elif kind.is_python_int:
            self.require(f"{INT64.lowest} <= {key} <= {INT64.highest}")

    def _records(self, name: str, value: Any) -> None:
        self._require_type(name, value)
        whole = f"{name}._region" if isinstance(value, DeviceArgument) else name
        array = as_array(value, name)
        self.require(f"{whole}.dtype == {self.known(array.dtype)}")
        self.lines.append(f"fields = {self.known(fields_of)}({whole})")
        for number, field in enumerate(fields_of(array)):
            leaf = next(self._leaves)
            if number and leaf not in self.launch.specialisation.used:  # the first has the shape
                continue
            if isinstance(field, Region):
                self._region(f"fields[{number}]", field, leaf)
            else:
                self.lines.append(f"field_{leaf} = fields[{number}]")
                self._host_array(f"field_{leaf}", field, leaf)

    def _region(self, source: str, value: Region, leaf: int) -> None:
        region = f"region_{leaf}"
        self.lines.append(f"{region} = {source}")
        self._regions.append(leaf)
        self.check_form(region, value, leaf)
        self.addresses[leaf] = f"{region}.address"
        self.varying[input_key("data", leaf)] = f"{region}.handle"
        self.varying[input_key("offset", leaf)] = f"{region}.first"

    def _host_array(self, name: str, value: np.ndarray[Any, Any], leaf: int) -> None:
        self._require_type(name, value)
        self.check_form(name, value, leaf)
        flag = "behaved" if leaf in self.launch.specialisation.writes else "aligned"
        self.require(f"{name}.flags.{flag}")
        key = input_key("data", leaf)
        self.addresses[leaf] = self.varying[key] = key
        self.lines.append(f"{key} = {_ADDRESS.format(name)}")

    def check_form(self, name: str, array: AnyArray, leaf: int) -> None:
        if isinstance(array, Region):
            form = self.known(array.form)
            self.require(f"({name}.form is {form} or {name}.form == {form})")
        else:
            self.require_same(name, array, "dtype", "shape", "strides")

    def require_same(self, name: str, value: object, *parts: str) -> None:
        self.require(*(f"{name}.{part} == {self.known(getattr(value, part))}" for part in parts))

    def _check_surroundings(self) -> None:
        if self.may_dispatch:
            setting = self.known(_ENVIRONMENT.get(_VARIABLE))
            self.require(f"{self.known(_ENVIRONMENT)}.get({self.known(_VARIABLE)}) == {setting}")
        captures = self.launch.specialisation.translation.captures
        self.lines += [
            "try:",
            f"    if not ({' and '.join(map(self._still_holds, captures))}): return False",
            "except ValueError: return False",  # a variable of a closure has been deleted
        ]

    def check_scope(self) -> None:
        self.require(f"scope.device is {self.known(scope.device)}", "not scope.interceptor")

    def _still_holds(self, capture: Capture) -> str:
        owner, name = self.known(capture.owner), self.known(capture.name)
        if isinstance(capture.owner, dict):
            now = f"{owner}.get({name}, MISSING)"
        elif capture.name in ("__code__", "cell_contents"):
            now = f"{owner}.{capture.name}"
        else:
            now = f"getattr({owner}, {name}, MISSING)"
        return f"{now} is {self.known(capture.read())}"

    def check_overlaps(self) -> None:
        for first, second, distance, touching in self.launch.overlaps:
            now = f"{self.addresses[second]} - {self.addresses[first]}"
            if distance in touching:
                self.require(f"{now} == {self.known(distance)}")
            else:
                self.require(
                    f"not {self.known(touching.start)} <= {now} < {self.known(touching.stop)}"
                )

    def _check_races(self) -> None:
        """`a[i * step] += 1` is a race if `step` is 0, and so is `a[0] += 1` if the shape grows."""
        if check := self.launch.specialisation.race_check:
            axes = self.launch.specialisation.proved.function.axes
            keys = [*check.inputs, *(axis.size.key for axis in axes)]
            if any(key in self.varying for key in keys):
                sizes = ", ".join(f"{key!r}: {self.varying.get(key, key)}" for key in keys)
                self.require(f"not {self.known(check.race)}({{{sizes}}})")

    def _check_conditions(self, repeat: Repeat) -> None:
        """Those that only shapes and strides decide held before, and so still do."""
        launch, proved = self.launch, self.launch.specialisation.proved
        if launch.variant is proved:
            for condition in {*proved.conditions, *repeat.program.conditions}:
                if self._varies(condition):
                    self.require(f"{condition} >= 0")
        elif any(map(self._varies, proved.conditions)):  # other scalars may allow the faster one
            self.require(f"({' or '.join(f'{each} < 0' for each in proved.conditions)})")

    def check_work(self) -> None:
        launch = self.launch
        if self._varies(launch.variant.operations):
            least, most = (
                self.known(launch.operations // DRIFT),
                self.known(launch.operations * DRIFT),
            )
            self.require(f"{least} <= {launch.variant.operations} <= {most}")

    def _varies(self, formula: Formula) -> bool:
        return any(symbol in self.varying for symbol in formula.symbols())

    def _run(self, device: Device, repeat: Repeat) -> None:
        self.find_stream(device, repeat)
        if repeat.pending_error:
            self.lines.append("ledger = stream.own.ledger")
            self.lines.append(f"record = ledger.{'waited' if repeat.waits else 'queued'}")
            self.varying["errors"] = "record.memory.handle"
            pending_error = self.pending_error(repeat)
        values = [self.varying.get(each.key, each.key) for each in repeat.program.inputs]
        lines = self._in_order(f"run({', '.join(values)})", repeat)
        if repeat.pending_error:
            lines.append(f"record.pending_errors.add({pending_error})")
            if repeat.waits:
                lines = ["try:", *_indented([*lines, "record.raise_any()"])]
                lines += ["except BaseException:", "    record.forget()", "    raise"]
            else:
                lines += [f"{each}.doubt = ledger.doubt" for each in self._storages(written=True)]
        self.lines += lines

    def pending_error(self, repeat: Repeat) -> str:
        return self.known(repeat.pending_error)

    def find_stream(self, device: Device, repeat: Repeat) -> None:
        """The code gets `channel`, and `run`, which queues the launch there."""
        stream, named = state_of(device).default_stream, self.known(scope.device)
        run = self.known(repeat.executable.bind(stream.queue, repeat.workload))
        work = self.known((repeat.executable, repeat.workload))
        self.lines += [
            f"stream, run = {self.known(stream)}, {run}",
            f"if scope.summary is not {named}:",
            f"    if scope.device is not {named} or scope.interceptor: return False",
            f"    stream = scope.streams.get({self.known(device)}, stream)",
            f"    run = stream.bound.get({work}) or stream.bind({work})",
        ]

    def _storages(self, *, written: bool) -> list[str]:
        reads, writes = self.launch.specialisation.reads, self.launch.specialisation.writes
        leaves = set(writes) if written else set(reads) - set(writes)
        return [f"region_{leaf}.storage" for leaf in self._regions if leaf in leaves]

    def _in_order(self, call: str, repeat: Repeat) -> list[str]:
        """`Channel.using`, but where this epoch has used the arrays alike, nothing is awaited."""
        read, written = self._storages(written=False), self._storages(written=True)
        tests = [f"{each}.writer is epoch" for each in written]
        tests += [f"{each}.uses.get(stream) is epoch" for each in read]
        if not tests:
            return [call]
        reads, writes = (f"({''.join(f'{each}, ' for each in some)})" for some in (read, written))
        is_shared = " or ".join(f"region_{leaf}.storage.is_shared" for leaf in self._regions)
        before = [
            "epoch = stream.epoch",
            f"if not ({' and '.join(tests)}):",
            *[f"    if {is_shared}: return False"] * (not repeat.waits),
            f"    stream.order({reads}, {writes})",
            "    epoch = None",
        ]
        after = f"if epoch is not stream.epoch: stream.note({reads}, {writes})"
        if not repeat.waits:
            return [*before, call, after]
        running = ["try:", f"    stream.writing = {writes}", f"    {call}"]
        running += ["finally: stream.writing = ()"]
        return ["with stream.turn:", *_indented([*before, *running, after])]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
