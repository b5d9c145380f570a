"""Runs one launch with checks: it chooses them, gives them their memory, and reads the report."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero.backends.locks import compiling
from hetero.compiler.analysis import dependence
from hetero.compiler.ir import nodes as ir
from hetero.compiler.signature import ArrayType, canonical
from hetero.compiler.variant import prepare
from hetero.debugging import sites
from hetero.debugging.instrumenter import Extra, Instrumentation, Instrumenter
from hetero.debugging.messages import Findings
from hetero.debugging.sites import Checks
from hetero.language.errors import DeviceError
from hetero.primitives import copying
from hetero.rounding import divided_up
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, state_of
from hetero.runtime.device.reports import is_kernel_failure
from hetero.runtime.device.stream_state import Unset
from hetero.runtime.jit.specialisations import Specialisation
from hetero.runtime.launch.launch import Launch
from hetero.runtime.launch.submit import submit
from hetero.runtime.memory.storage import DeviceArgument, Region, Storage
from hetero.runtime.support import display

_MOST_REMEMBERED = 256


class _Known:
    """What has been worked out for one specialisation."""

    def __init__(self) -> None:
        self.code: dict[Instrumentation, tuple[Instrumenter, Specialisation]] = {}
        self.raced: dict[object, tuple[int, ...]] = {}


_known: "weakref.WeakKeyDictionary[Specialisation, _Known]" = weakref.WeakKeyDictionary()


def run_checked(launch: Launch, device: Device, checks: Checks) -> float:
    """Return the seconds that it took. The caller must have set the debugger aside."""
    deferred.before_write(deferred.UNCAPTURED, launch.written_storages)
    watch = _watch_for(launch, checks)
    if not (launch.is_users or watch.marked):
        return submit(launch, device).seconds
    if not state_of(device).properties.supports_64_bit_atomics:
        raise DeviceError(f"ht.debug needs 64-bit atomics, which {device} lacks. Use the CPU.")
    with device:
        return CheckedLaunch(launch, device, watch).run()


def _watch_for(launch: Launch, checks: Checks) -> Instrumentation:
    arrays, module = launch.arguments.arrays, launch.definition.function.__module__
    marked = tuple(leaf for leaf in launch.given_leaves if _has_unset_elements(arrays[leaf]))
    if not launch.is_users:  # copying an unset element does no harm
        checks = Checks(False, checks.unset and module != copying.__name__, False)
    types = tuple(
        ArrayType(canonical(each.dtype), len(each.shape), getattr(each, "blocks", None))
        if (each := arrays.get(leaf)) is not None
        else None
        for leaf in range(len(launch.arguments.names))
    )
    return Instrumentation(
        checks, _raced(launch) if checks.races else (), marked, types, launch.is_users
    )


def _has_unset_elements(array: object) -> bool:
    if not isinstance(array, Region):
        return False
    return isinstance(array.storage.writer, Unset) and not array.storage.is_shared


def _raced(launch: Launch) -> tuple[int, ...]:
    """The leaves of the written arrays of which two work-items might touch one element."""
    known = _known.setdefault(launch.specialisation, _Known()).raced
    key = tuple(each for each in launch.sizes.items() if not isinstance(each[1], float))
    if (raced := known.get(key)) is None:
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        written = (leaf for leaf in launch.given_leaves if leaf in launch.specialisation.writes)
        raced = known[key] = tuple(leaf for leaf in written if _may_race(launch, leaf))
    return raced


def _may_race(launch: Launch, leaf: int) -> bool:
    variant = launch.variant
    accesses = variant.accesses.of(launch.specialisation.kernel_ir.buffers[leaf])
    shape, harmless = launch.shape or (1,), (ir.Load, ir.Atomic)
    return dependence.may_meet(accesses, variant.ranges, launch.sizes, shape, harmless)


def _code_for(launch: Launch, watch: Instrumentation) -> tuple[Instrumenter, Specialisation]:
    """Translate the kernel again, with probes, and add the checks."""
    plain, explicit = launch.specialisation, launch.arguments.explicit
    known = _known.setdefault(plain, _Known()).code
    with compiling:
        if watch not in known:
            kernel_ir = plain.kernel_ir
            if plain.signature and watch.is_users:
                signature = plain.signature._replace(arguments=explicit.types, is_debugged=True)
                probed = launch.definition.source.build(signature, weakref.proxy(explicit))
                kernel_ir = prepare(probed, plain.precision)
            made = Instrumenter(kernel_ir, watch, plain.precision)
            known[watch] = made, Specialisation(made.kernel_ir, plain.precision)
        return known[watch]


class CheckedLaunch:
    def __init__(self, launch: Launch, device: Device, watch: Instrumentation) -> None:
        self._launch, self._device = launch, device
        self._made, self._specialisation = _code_for(launch, watch)
        self._sides = launch.specialisation.proved.function.group or (1,) * len(launch.box.extent)
        arrays: Any = launch.arguments.arrays
        self._marks = {arrays[e].storage: arrays[e].storage.writer.marks for e in watch.marked}

    def run(self) -> float:
        launch, stream = self._launch, state_of(self._device).stream
        arguments = launch.arguments.extended("checks", self._allocated())
        checked = launch.instrumented(self._specialisation, arguments)
        failure, seconds = None, 0.0
        try:
            seconds = submit(checked, self._device).seconds
            stream.wait()
        except Exception as error:  # an IndexError, say, may follow from a mistake that was found
            if not is_kernel_failure(error):
                raise
            failure = error
        launch.has_written_to_host = checked.has_written_to_host
        for storage, marks in self._marks.items():
            storage.writer = Unset(stream, marks)
        added: Any = arguments.arrays
        findings = Findings(
            launch,
            self._made.sites,
            copying.to_host(added[len(launch.arguments.names)]).tolist(),
            lambda leaf, place: int(copying.to_host(added[leaf].part(slice(place, place + 1)))[0]),
        )
        findings.warn()
        if found := findings.error():
            raise found from failure
        if failure:
            raise failure
        return seconds

    def _allocated(self) -> tuple[object, ...]:
        """A value for each extra argument."""
        extras, device = self._made.extras, self._device
        types = self._made.kernel_ir.buffers
        leaves = range(first := len(self._launch.arguments.names), first + len(extras))
        sizes = {
            number: _LENGTHS[each.role](self, each) * types[leaves[number]].type.bits // 8
            for number, each in enumerate(extras)
            if each.role in _LENGTHS
        }
        unmarked = {each: each.memory.nbytes for each, marks in self._marks.items() if not marks}
        needed = sum(sizes.values()) + sum(unmarked.values())
        try:
            if needed > device.memory:
                raise MemoryError
            self._marks |= {each: self._zeros(size).storage for each, size in unmarked.items()}
            zeros = {number: self._zeros(size) for number, size in sizes.items()}
        except MemoryError:
            raise MemoryError(
                f"ht.debug needs {display.size(needed)} on {device} for its checks, and that is "
                f"not free, so `{self._launch.name}` was not run. Use smaller arrays, or leave "
                "out a check, as in ht.debug(races=False)."
            ) from None
        return tuple(
            _as_type(zeros[number], types[leaves[number]].type.dtype)
            if number in zeros
            else _VALUES[each.role](self, each)
            for number, each in enumerate(extras)
        )

    def _zeros(self, nbytes: int) -> Region:
        words = Region.allocate(self._device, (divided_up(nbytes, 8),), np.dtype(np.int64))
        copying.fill(words, 0)
        return words

    def _window(self, leaf: int) -> Any:
        return self._launch.variant.accesses.window(*self._launch.access_question(leaf))

    def _lengths(self, leaf: int) -> list[int]:
        return [stop - start for start, stop in self._window(leaf)]

    def _marks_like(self, leaf: int) -> DeviceArgument:
        array: Any = self._launch.arguments.arrays[leaf]
        marks: Storage = self._marks[array.storage]
        return DeviceArgument(
            Region(marks, array.dtype, array.shape, array.strides, array.offset, array.blocks)
        )


def _as_type(words: Region, dtype: np.dtype[Any]) -> DeviceArgument:
    return DeviceArgument(words.like(dtype, (words.nbytes // dtype.itemsize,), (dtype.itemsize,)))


# By role: the length of an extra array of zeros, and the value of any other extra argument.
_LENGTHS: dict[str, Callable[[CheckedLaunch, Extra], int]] = {
    "report": lambda run, _: sites.FLAGS + len(run._made.sites),
    "records": lambda run, extra: extra.number * math.prod(run._lengths(extra.leaf)),
    "groups": lambda run, extra: extra.number * run._launch.count // math.prod(run._sides),
}
_VALUES: dict[str, Callable[[CheckedLaunch, Extra], object]] = {
    "items": lambda run, _: run._launch.count,
    "first": lambda run, extra: run._launch.box.origin[extra.number] // run._sides[extra.number],
    "extent": lambda run, extra: run._launch.box.extent[extra.number] // run._sides[extra.number],
    "start": lambda run, extra: run._window(extra.leaf)[extra.number][0],
    "length": lambda run, extra: run._lengths(extra.leaf)[extra.number],
    "marks": lambda run, extra: run._marks_like(extra.leaf),
}
