"""What the threads of a team do. Numba compiles it; every value is an int64.

Each member has a share of the work-items, so that repeated launches find their data in the same
core's cache. It takes them a grain at a time, and then helps with the others' shares.
"""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.extending import intrinsic

from hetero.backends.cpu import build
from hetero.backends.cpu import seats as at
from hetero.backends.cpu.build import LONG
from hetero.backends.cpu.seats import ASLEEP, IDLE, INVITED, WORKING
from hetero.backends.llvm.intrinsics import typed_intrinsic
from hetero.backends.llvm.lowering import Value, call

_SPINS_BEFORE_SLEEP = 2**14  # about half a millisecond
_SPINS_BEFORE_YIELD = 2**9


def lead(team: int, function: int, block: int, count: int, grain: int, members: int) -> None:
    begin = 0
    while swap_if(team + at.IS_BUSY, 0, 1) != 0:  # another thread has the team: go on alone
        invoke(function, block, begin, begin + grain if begin + grain < count else count)
        begin += grain
        if begin >= count:
            return
    write(team + at.FUNCTION, function)
    write(team + at.BLOCK, block)
    write(team + at.GRAIN, grain)
    write(team + at.MEMBERS, members)
    first, grains = team + at.SEATS, divide(count - begin + grain - 1, grain)
    member, start = 0, begin
    while member < members:
        stop = begin + divide(grains * (member + 1), members) * grain
        write(first + member * at.SEAT + at.NEXT, start)
        write(first + member * at.SEAT + at.STOP, stop if stop < count else count)
        member, start = member + 1, stop
    seat, end = first + at.SEAT, first + members * at.SEAT
    while seat < end:
        if swap(seat + at.STATE, INVITED) == ASLEEP:
            invoke(read(team + at.RELEASE), read(seat + at.LOCK), 0, 0)
        seat += at.SEAT
    call_work(team, first)
    seat, spins = first + at.SEAT, 0
    while seat < end:
        # A worker that has not turned up yet is not waited for.
        if read(seat + at.STATE) != WORKING and swap_if(seat + at.STATE, INVITED, IDLE) != WORKING:
            seat += at.SEAT
        elif spins < _SPINS_BEFORE_YIELD:
            spins += relax()
        else:
            invoke(read(team + at.YIELD), 0, 0, 0)
    write(team + at.IS_BUSY, 0)


def serve(seat: int) -> None:
    team, spins = read(seat + at.TEAM), 0
    while team != 0:
        if (
            read(seat + at.STATE) == INVITED
            and swap_if(seat + at.STATE, INVITED, WORKING) == INVITED
        ):
            call_work(team, seat)
            write(seat + at.STATE, IDLE)
            spins = 0
        elif spins < _SPINS_BEFORE_SLEEP:
            spins += relax()
        elif swap_if(seat + at.STATE, IDLE, ASLEEP) == IDLE:
            invoke(read(team + at.ACQUIRE), read(seat + at.LOCK), 1, 0)
            spins = 0


def work(team: int, seat: int) -> None:
    function, block = read(team + at.FUNCTION), read(team + at.BLOCK)
    grain, left = read(team + at.GRAIN), read(team + at.MEMBERS)
    end = team + at.SEATS + left * at.SEAT
    while left > 0:
        stop = read(seat + at.STOP)
        begin = add(seat + at.NEXT, grain) if read(seat + at.NEXT) < stop else stop
        if begin < stop:
            invoke(function, block, begin, begin + grain if begin + grain < stop else stop)
        else:
            seat = seat + at.SEAT if seat + at.SEAT < end else team + at.SEATS
            left -= 1


def object_code(name: str) -> bytes:
    module = build.plain_module({"lead": lead, "serve": serve}[name], f"hetero_{name}")
    module.link_in(build.plain_module(work, "hetero_work"))
    module.get_function("hetero_work").linkage = "internal"
    return bytes(build.target_machine().emit_object(module))


def _primitive(generate: Callable[..., Value]) -> Callable[..., int]:
    signature = types.int64(*[types.int64] * (generate.__code__.co_argcount - 1))
    primitive: Callable[..., int] = typed_intrinsic(
        intrinsic, signature, lambda builder, operands: generate(builder, *operands)
    )
    return primitive


def _word(builder: Any, address: Value) -> Value:
    return builder.inttoptr(address, LONG.as_pointer())


@_primitive
def read(builder: Any, address: Value) -> Value:
    return builder.load_atomic(_word(builder, address), "acquire", 8)


@_primitive
def write(builder: Any, address: Value, value: Value) -> Value:
    builder.store_atomic(value, _word(builder, address), "release", 8)
    return value


@_primitive
def add(builder: Any, address: Value, value: Value) -> Value:
    return builder.atomic_rmw("add", _word(builder, address), value, "monotonic")


@_primitive
def swap(builder: Any, address: Value, value: Value) -> Value:
    return builder.atomic_rmw("xchg", _word(builder, address), value, "acq_rel")


@_primitive
def swap_if(builder: Any, address: Value, expected: Value, value: Value) -> Value:
    outcome = builder.cmpxchg(_word(builder, address), expected, value, "acq_rel", "acquire")
    return builder.extract_value(outcome, 0)


@_primitive
def divide(builder: Any, value: Value, divisor: Value) -> Value:
    return builder.udiv(value, divisor)


@_primitive
def invoke(builder: Any, address: Value, first: Value, second: Value, third: Value) -> Value:
    """Call a C function of up to three integers or pointers."""
    signature = llvm.FunctionType(llvm.VoidType(), [LONG] * 3)
    builder.call(builder.inttoptr(address, signature.as_pointer()), [first, second, third])
    return address


@_primitive
def call_work(builder: Any, team: Value, seat: Value) -> Value:
    call(builder, "hetero_work", llvm.VoidType(), team, seat)
    return team


@_primitive
def relax(builder: Any) -> Value:
    """One round of a spin. Returns 1."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        call(builder, "llvm.x86.sse2.pause", llvm.VoidType())
    return LONG(1)
