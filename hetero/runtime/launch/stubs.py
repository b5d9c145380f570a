"""Launch stubs: generated functions that repeat a launch quickly, if the new arguments allow it.

A stub first checks that the arguments have the same types, shapes and strides as before. It then
tests each rule of `rules.py` that depends on something which may have changed. After that, only
addresses and scalars are left to pass. It returns False if it cannot do the launch. For example:

    def stub(arguments):
        [argument_0, argument_1, ...] = arguments
        if not (type(argument_0) is known_0 and argument_0.shape == known_2 and ...): return False
        data_0 = known_5(argument_0)
        ...
        if not (not known_8 <= (data_1 - data_0) < known_9): return False
        run(data_0, data_1, data_2, extent_0, scalar_3)
        return True
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import count
from types import CodeType
from typing import Any

import numpy as np

from hetero.compiler import composites
from hetero.compiler.ir.types import INT64
from hetero.compiler.program import Program
from hetero.compiler.signature import (
    ArgumentType,
    ArrayType,
    ListType,
    MemberType,
    NumberType,
    RecordType,
    TupleType,
    UnusableType,
    input_key,
)
from hetero.runtime.arguments import foreign, tensors
from hetero.runtime.arguments.flattening import AnyArray, as_array, fields_of
from hetero.runtime.arguments.lists import ListArgument, Rerun, state_of_list
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.launch.facts import KernelFacts
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.rules import Choices, Rule, rules_for_stub
from hetero.runtime.launch.submit import Repeat
from hetero.runtime.memory.storage import REGION, DeviceArgument, Region, region_of

Stub = Callable[[tuple[Any, ...]], bool]

# A name in the test of a rule. An attribute or a quoted word is not one.
_NAME = re.compile(r"(?<![\w.'])[A-Za-z_]\w*")


def make_stub(launch: Launch, device: Device, repeat: Repeat) -> Stub:
    stub: Stub = StubWriter(launch, repeat.inputs).for_repeat(device, repeat)
    return stub


def make_list_stub(launch: Launch, rerun: Rerun) -> Stub:
    """A stub that calls `rerun`. That makes launches of its own, which check their overlaps."""
    stub: Stub = StubWriter(launch, launch.sizes).for_rerun(rerun)
    return stub


def make_tape_stub(launch: Launch, work: object) -> Callable[[tuple[Any, ...]], Any]:
    """A stub that launches nothing. It returns `work`, and the leaves as regions and numbers."""
    return StubWriter(launch, launch.sizes).for_tape(work)  # type: ignore[no-any-return]


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(text, "<hetero launch>", "exec")


class StubWriter:
    """Writes a stub for launches of one shape.

    None of the user's text gets into the code. Each value is given a name by `known` instead.
    """

    parameters = "arguments"
    keeps_threads = True

    def __init__(self, launch: Launch, inputs: Mapping[str, Any]) -> None:
        self.launch, self._inputs = launch, inputs
        self._sizes = {**inputs, **launch.sizes}
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"scope": scope}
        self._leaves, self._variables = count(), count()
        # For each name of a rule or a program whose value may change, the code that computes it.
        self.varying: dict[str, str] = {}
        self._addresses: dict[int, str] = {}
        self._host_arrays: dict[int, str] = {}
        self._written_tensors: list[str] = []
        self._regions: list[int] = []
        self._lists: list[str] = []
        self._given: dict[int, str] = {}  # the variable of each number and each region that is used
        self.read_arguments()
        self.namespace |= {key: inputs[key] for key in inputs.keys() - self.varying.keys()}

    def for_repeat(self, device: Device, repeat: Repeat) -> Any:
        for leaf, array in self._host_arrays.items():
            self.lines.append(
                f"{self._addresses[leaf]} = {self.known(repeat.executable.address_of)}({array})"
            )
        for first, second, _, _ in self.launch.overlaps:
            distance = f"({self._addresses[second]} - {self._addresses[first]})"
            self.varying[input_key("distance", first, second)] = distance
        self._guard_rules(repeat.program)
        if written := self._written_tensors:
            note_writes = self.known(tensors.torch_module().autograd.graph.increment_version)
            self.lines.append(f"{note_writes}(({', '.join(written)}))")  # one tensor, or a tuple
        self._run(device, repeat)
        return self._finished()

    def for_rerun(self, rerun: Rerun) -> Any:
        self._guard_rules(None)
        self.check_scope()
        self.lines.append(f"{self.known(rerun)}(arguments, [{', '.join(self._lists)}])")
        return self._finished()

    def for_tape(self, work: object) -> Any:
        self._guard_rules(None)
        leaves = (self._given.get(leaf) for leaf in range(len(self.launch.arguments.names)))
        self.lines.append(f"return {self.known(work)}, [{', '.join(map(str, leaves))}]")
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

    # --- the types and forms of the arguments

    def read_arguments(self) -> None:
        whole, count = self.launch.arguments, len(self.launch.arguments.explicit.given)
        self._unpack("arguments", whole.given[:count], whole.types[:count])
        if captures := self.launch.specialisation.kernel_ir.captured_arguments:
            self.lines.append(
                f"captured = {''.join(f'{self.known(each.read)}(), ' for each in captures)}"
            )
            self._unpack("captured", whole.given[count:], whole.types[count:])

    def _require_type(self, name: str, value: object) -> None:
        self.require(f"type({name}) is {self.known(type(value))}")

    def _unpack(self, whole: str, values: Iterable[Any], types: tuple[ArgumentType, ...]) -> None:
        names = [f"argument_{next(self._variables)}" for _ in types]
        self.require(f"len({whole}) == {len(names)}")
        self.lines.append(f"[{', '.join(names)}] = {whole}")
        for name, value, kind in zip(names, values, types, strict=True):
            if isinstance(kind, TupleType):
                self._composite(name, value, kind)
            elif isinstance(kind, UnusableType):
                continue  # the kernel does not read it, whatever it has become
            elif isinstance(kind, MemberType):
                self._number(name, value, kind.number, next(self._leaves))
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
                self._region(f"{name}.{REGION}", region_of(value), next(self._leaves))
            elif isinstance(kind, ArrayType) and tensors.is_tensor(value):
                self._tensor(name, value, next(self._leaves))
            elif isinstance(kind, ArrayType):
                self._host_array(name, value, next(self._leaves))
            else:
                self.require(f"{name} is {self.known(value)}")

    def _composite(self, name: str, value: Any, kind: TupleType) -> None:
        self._require_type(name, value)
        contents = composites.contents(value)
        assert contents
        if not isinstance(value, tuple | list):
            self.lines.append(f"{name} = {self.known(composites.reader_for(value))}({name})")
        self._unpack(name, contents[0], kind.items)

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
        self.varying[key], self._given[leaf] = key, name
        plain = f"int({name})" if kind.kind in "biu" and type(value) is not int else name
        self.lines.append(f"{key} = {name}.real" if kind.kind == "c" else f"{key} = {plain}")
        if kind.kind == "c":
            self.varying[input_key("imaginary", leaf)] = f"{name}.imag"
        elif kind.is_python_int:
            self.require(f"{INT64.lowest} <= {key} <= {INT64.highest}")

    def _records(self, name: str, value: Any) -> None:
        self._require_type(name, value)
        whole = f"{name}.{REGION}" if isinstance(value, DeviceArgument) else name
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
        if leaf in self.launch.specialisation.used:
            self._given[leaf] = region
        self.check_form(region, value, leaf)
        self._addresses[leaf] = f"{region}.address"
        self.varying[input_key("array", leaf)] = region
        self.varying[input_key("data", leaf)] = f"{region}.handle"
        self.varying[input_key("offset", leaf)] = f"{region}.first"

    def _host_array(self, name: str, value: np.ndarray[Any, Any], leaf: int) -> None:
        self._require_type(name, value)
        self.check_form(name, value, leaf)
        self.require(f"{name}.flags.aligned")
        self.varying[input_key("array", leaf)] = name
        self.varying[input_key("flags", leaf)] = f"{name}.flags"
        if leaf in self.launch.specialisation.used:
            key = input_key("data", leaf)
            self._addresses[leaf] = self.varying[key] = key
            self._host_arrays[leaf] = name

    def _tensor(self, name: str, value: Any, leaf: int) -> None:
        """Check a PyTorch tensor on the CPU by its attributes, since borrowing it is far slower."""
        dtype, data = self.launch.arguments.arrays[leaf].dtype, input_key("data", leaf)
        is_recording = self.known(tensors.torch_module().is_grad_enabled)
        self._require_type(name, value)
        start = len(self.lines)
        self.require(
            f"{name}.dtype is {self.known(value.dtype)} and {name}.is_cpu and not {name}.is_neg()",
            f"not ({name}.requires_grad and {is_recording}())",
            *[f"not {name}.is_conj()"] * (dtype.kind == "c"),
        )
        self.check_tensor_form(name, value, leaf)
        self.lines.append(f"{data} = {name}.data_ptr()")
        # A sparse or nested tensor raises an error when it is asked for what it lacks.
        tests = _indented(self.lines[start:])
        self.lines[start:] = ["try:", *tests, "except RuntimeError: return False"]
        self.require(data, f"not {data} % {dtype.alignment}")
        self._addresses[leaf] = self.varying[data] = data
        self.varying[input_key("array", leaf)] = f"{self.known(foreign.borrow)}({name}, 'a tensor')"
        self._written_tensors += [name] * (leaf in self.launch.specialisation.writes)

    def check_tensor_form(self, name: str, tensor: Any, leaf: int) -> None:
        self.require_same(name, tensor, "shape")
        self.require(f"{name}.stride() == {self.known(tensor.stride())}")

    def check_form(self, name: str, array: AnyArray, leaf: int) -> None:
        if isinstance(array, Region):
            form = self.known(array.form)
            self.lines += [
                f"if {name}.form is not {form}:",
                f"    {name} = {name}.computed()",
                f"    if {name}.form != {form}: return False",
            ]
        else:
            self.require_same(name, array, "dtype", "shape", "strides")

    def require_same(self, name: str, value: object, *parts: str) -> None:
        self.require(*(f"{name}.{part} == {self.known(getattr(value, part))}" for part in parts))

    # --- the guards that are derived from the rules

    def _guard_rules(self, program: Program | None) -> None:
        launch = self.launch
        if self.varies(operations := str(launch.variant.operations)):
            if same := self._same_scalars(operations):
                operations = f"{self.known(launch.operations)} if {same} else {operations}"
            self.lines += [f"operations = {operations}", "if operations < 1: operations = 1"]
            self.varying["operations"] = "operations"
        are_on_host = all(isinstance(each, np.ndarray) for each in launch.arguments.arrays.values())
        is_dispatched = are_on_host and not scope.device
        choices = Choices(
            program, is_dispatched, self.keeps_threads, launch.operations, self._inputs
        )
        guards = [
            f"if not ({self._as_code(test, rule)}): return False"
            for rule in rules_for_stub(launch, choices)
            if (test := self.test_for(rule))
        ]
        # Reading a variable of a closure raises ValueError if that variable has been deleted.
        self.lines += ["try:", *_indented(guards or ["pass"]), "except ValueError: return False"]

    def test_for(self, rule: Rule) -> str:
        """What the stub must test so that the rule still holds. It is empty if nothing can change.

        Shapes and strides are fixed here, so a slow test that has passed once will pass again
        while the other names keep their values. Comparing those is much quicker.
        """
        sizes = self._sizes
        if rule.slow_test and not rule.evaluate(rule.test, sizes):
            names = dict.fromkeys(filter(self.varying.__contains__, _NAME.findall(rule.test)))
            return " and ".join(
                f"{name} == {self.known(rule.evaluate(name, sizes))}" for name in names
            )
        same = not rule.is_volatile and self._same_scalars(rule.test)
        if same and rule.evaluate(rule.test, sizes):
            return f"{same} or {rule.test}"
        return rule.test if rule.is_volatile or self.varies(rule.test) else ""

    def _same_scalars(self, expression: str) -> str:
        """A test that the scalars in `expression` are unchanged, if nothing else in it can change.

        A loop's bound is usually the same in each launch, and its conditions take microseconds.
        """
        names = dict.fromkeys(filter(self.varying.__contains__, _NAME.findall(expression)))
        if not all(name.startswith("scalar_") for name in names):
            return ""
        return " and ".join(f"{name} == {self.known(self.launch.sizes[name])}" for name in names)

    def varies(self, expression: str) -> bool:
        return not self.varying.keys().isdisjoint(_NAME.findall(expression))

    def _as_code(self, test: str, rule: Rule) -> str:
        def code_for(found: re.Match[str]) -> str:
            if (name := found[0]) in self.varying:
                return self.varying[name]
            return self.known(rule.values[name]) if name in rule.values else name

        return _NAME.sub(code_for, test)

    # --- running

    def check_scope(self) -> None:
        named = self.known(scope.device)
        self.lines.append("is_watched = scope.is_watched")
        self.require(f"scope.device is {named}", "not scope.interceptor")
        self.require("not (is_watched and (scope.debugger or scope.tape))")

    def _run(self, device: Device, repeat: Repeat) -> None:
        self.find_stream(device, repeat)
        if repeat.pending_error or len(repeat.program.stages) > 1:
            self.lines.append("error_log = stream.own.error_log")
            self.lines.append(f"record = error_log.{'waited' if repeat.waits else 'queued'}")
            self.varying["errors"] = "record.memory.handle"
            self.varying["partials"] = "record.partials.handle"
        if repeat.pending_error:
            pending_error = self.pending_error(repeat)
        values = [self.varying.get(each.key, each.key) for each in repeat.program.inputs]
        lines = self._in_order(f"run({', '.join(values)})", repeat)
        if repeat.pending_error:
            lines.append(f"record.pending_errors.add({pending_error})")
            if repeat.waits:
                lines = ["try:", *_indented([*lines, "record.raise_any()"])]
                lines += ["except BaseException:", "    record.forget()", "    raise"]
            else:
                lines += [
                    f"{each}.unchecked = error_log.unchecked"
                    for each in self._storages(written=True)
                ]
        self.lines += lines

    def pending_error(self, repeat: Repeat) -> str:
        return self.known(repeat.pending_error)

    def find_stream(self, device: Device, repeat: Repeat) -> None:
        """Write code that sets `stream`, and `run` to a function that queues the launch there."""
        stream, named = state_of(device).default_stream, self.known(scope.device)
        run = self.known(repeat.executable.bind(stream.queue, repeat.workload))
        work = self.known((repeat.executable, repeat.workload))
        facts = self.known(KernelFacts(self.launch, device))
        self.lines += [
            f"stream, run = {self.known(stream)}, {run}",
            f"if scope.summary is not {named}:",
            f"    if scope.device is not {named} or scope.interceptor: return False",
            f"    stream = scope.streams.get({self.known(device)}, stream)",
            f"    if not scope.is_watched: run = stream.bound.get({work}) or stream.bind({work})",
            "    elif scope.tape or scope.debugger: return False",
            f"    elif profiler := scope.profiler: run = profiler.kept(stream, {work}, {facts})",
            f"    else: run = stream.bound.get({work}) or stream.bind({work})",
        ]

    def _storages(self, *, written: bool) -> list[str]:
        reads, writes = self.launch.specialisation.reads, self.launch.specialisation.writes
        leaves = set(writes) if written else set(reads) - set(writes)
        return [f"region_{leaf}.storage" for leaf in self._regions if leaf in leaves]

    def _in_order(self, call: str, repeat: Repeat) -> list[str]:
        """Put `call` inside the code of `StreamState.using`.

        If the stream's current epoch has used the arrays in the same way, there is nothing to
        wait for and nothing new to note, so the code skips both steps.
        """
        read, written = self._storages(written=False), self._storages(written=True)
        tests = [f"{each}.writer is epoch" for each in written]
        tests += [f"{each}.uses.get(stream) is epoch" for each in read]
        if not tests:
            return [call]
        reads, writes = (f"({''.join(f'{each}, ' for each in some)})" for some in (read, written))
        is_read = " or ".join(f"{each}.is_read_later" for each in written) or "False"
        pending, compute = self.known(deferred.UNCAPTURED), self.known(deferred.before_write)
        is_watched = "".join(f" or {each}.watchers" for each in written)
        first = f"if {pending} and ({is_read}){is_watched}: {compute}({pending}, {writes})"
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
            return [first, *before, call, after]
        running = ["try:", f"    stream.writing = {writes}", f"    {call}"]
        running += ["finally: stream.writing = ()"]
        return [first, "with stream.turn:", *_indented([*before, *running, after])]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
