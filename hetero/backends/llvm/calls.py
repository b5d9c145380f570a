"""Repeats a list of calls of C functions in compiled code, which never takes the GIL."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding
from llvmlite import ir as llvm

from hetero.backends import cache as disk
from hetero.backends.interface import Playback
from hetero.backends.llvm import machine
from hetero.backends.locks import compiling

# Every call passes this many arguments. A C function ignores those that it does not take.
MOST_ARGUMENTS = 9
# A row of the table holds the function, a mask for its status, and the arguments.
_ROW = 2 + MOST_ARGUMENTS
_ZEROS = (0,) * MOST_ARGUMENTS
_LONG = llvm.IntType(64)
# A script returns this status when its playback is stopped. No driver uses it.
_STOPPED = 2**31 - 1

# Queued work cannot be stopped, so only about this much is queued at a time.
_MOST_QUEUED_SECONDS = 0.05
_MOST_QUEUED_CALLS = 512


class NativeCall(NamedTuple):
    """A call of a C function, with its arguments."""

    function: int
    arguments: tuple[int, ...]  # These are integers and addresses.
    owner: object = None  # This keeps alive whatever the addresses point to.
    has_status: bool = True  # The function returns an int32 that is 0 for success.
    # The call is made this many times, and each time `steps` is added to the first arguments.
    repeats: int = 1
    steps: tuple[int, ...] = ()
    commands: int = 1  # The number of commands that it puts in a device's queue.


class Script:
    """A list of calls that compiled code can repeat.

    `seconds` estimates how long the device takes over one round. After every few rounds the script
    calls `drain`, which waits for the device, so that the queue stays short.
    """

    def __init__(
        self, calls: Sequence[NativeCall], drain: NativeCall | None = None, seconds: float = 0
    ) -> None:
        self._calls = [*calls, *([drain] if drain else [])]
        rows = [
            (each.function, -each.has_status, *each.arguments, *_ZEROS)[:_ROW]
            for each in self._calls
        ]
        counts = [each.repeats for each in self._calls]
        self._table, start = np.array(rows, np.int64).repeat(counts, axis=0), 0
        for call in self._calls:
            if call.repeats > 1:
                moving = self._table[start : start + call.repeats, 2 : 2 + len(call.steps)]
                moving += np.outer(np.arange(call.repeats), call.steps)
            start += call.repeats
        self._address, self._count = self._table.ctypes.data, sum(counts[: len(calls)])
        fitting = int(_MOST_QUEUED_SECONDS / max(seconds, 1e-9))
        self.commands = sum(each.commands for each in calls)  # This counts one round.
        self.rounds_between_drains = max(1, min(fitting, _MOST_QUEUED_CALLS // self.commands))
        self._repeat = _repeater()

    def repeat(self, times: int, playback: Playback) -> int:
        """Make the calls `times` times. Stop at the first failure and return its status, or 0."""
        status: int = self._repeat(*self._arguments(times), playback.address)
        return 0 if status == _STOPPED else status

    def as_call(self, times: int) -> NativeCall:
        """Return a call that repeats this script, so that it can be a loop in another script."""
        arguments, commands = self._arguments(times), self.commands * times
        return NativeCall(address_of(self._repeat), arguments, self, commands=commands)

    def _arguments(self, times: int) -> tuple[int, ...]:
        counts = (self._count, len(self._table), self.rounds_between_drains, times)
        return (self._address, *counts, *_ZEROS)[:MOST_ARGUMENTS]


def callable_of(call: NativeCall) -> Callable[[], int]:
    """Return a Python function that makes the call and returns its status.

    The arguments are converted here, once, so that ctypes need not do it at each call.
    """
    arguments = map(ctypes.c_int64.from_param, (*call.arguments, *_ZEROS)[:MOST_ARGUMENTS])
    function = partial(ctypes.CFUNCTYPE(ctypes.c_int32)(call.function), *arguments)
    vars(function)["owner"] = call.owner
    return function


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _repeater() -> Any:
    """Return the compiled loop. Only the first call takes the lock, and so waits for compiles."""
    with compiling:
        return _compiled()


@cache
def _compiled() -> Any:
    def build() -> bytes:
        target = machine.new_target_machine()
        return bytes(target.emit_object(binding.parse_assembly(str(_module()))))

    code = disk.cached(disk.key("repeat", machine.identity()), build)
    address = machine.load(code, "hetero_repeat")
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * (MOST_ARGUMENTS + 1))(address)


def _module() -> Any:
    """Write the loop below in LLVM. Numba is not used, so that an OpenCL program never loads it.

    for round in range(times):
        if flag.is_stopped: return STOPPED
        is_due = (round + 1) % period == 0 and round + 1 < times
        for row in table[: with_drain if is_due else count]:
            if status := row.function(*row.arguments, flag) & row.mask: return status
    return 0

    Each call gets the flag as a spare last argument, so a row can call this same function.
    """
    module = llvm.Module()
    module.triple = binding.get_process_triple()
    parameters = [_LONG] * (MOST_ARGUMENTS + 1)
    function = llvm.Function(module, llvm.FunctionType(_LONG, parameters), "hetero_repeat")
    table, count, with_drain, period, times, *_, flag = function.args
    entry, top, start, row, advance, failed, finished = (
        function.append_basic_block() for _ in range(7)
    )
    builder = llvm.IRBuilder(entry)
    builder.branch(top)

    def word(address: Any, place: int = 0) -> Any:
        pointer = builder.inttoptr(builder.add(address, _LONG(8 * place)), _LONG.as_pointer())
        return builder.load_atomic(pointer, "monotonic", 8)

    builder.position_at_end(top)
    done = builder.phi(_LONG)
    is_wanted = builder.icmp_signed("==", word(flag), _LONG(0))
    is_unfinished = builder.icmp_signed("<", done, times)
    outcome = builder.select(is_unfinished, _LONG(_STOPPED), _LONG(0))
    builder.cbranch(builder.and_(is_wanted, is_unfinished), start, finished)

    builder.position_at_end(start)
    begun = builder.add(done, _LONG(1))
    is_due = builder.icmp_signed("==", builder.urem(begun, period), _LONG(0))
    is_due = builder.and_(is_due, builder.icmp_signed("<", begun, times))
    end = builder.add(
        table, builder.mul(builder.select(is_due, with_drain, count), _LONG(8 * _ROW))
    )
    builder.branch(row)

    builder.position_at_end(row)
    place = builder.phi(_LONG)
    address, mask, *arguments = (word(place, each) for each in range(_ROW))
    signature = llvm.FunctionType(llvm.IntType(32), parameters)
    returned = builder.call(builder.inttoptr(address, signature.as_pointer()), [*arguments, flag])
    status = builder.and_(builder.sext(returned, _LONG), mask)
    builder.cbranch(builder.icmp_signed("==", status, _LONG(0)), advance, failed)

    builder.position_at_end(advance)
    following = builder.add(place, _LONG(8 * _ROW))
    builder.cbranch(builder.icmp_unsigned("<", following, end), row, top)
    for phi, incoming in (
        (done, ((_LONG(0), entry), (begun, advance))),
        (place, ((table, start), (following, advance))),
    ):
        for value, block in incoming:
            phi.add_incoming(value, block)
    llvm.IRBuilder(failed).ret(status)
    llvm.IRBuilder(finished).ret(outcome)
    return module
