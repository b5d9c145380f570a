"""The native code that starts a launch, shares it among threads, and handles signals during it.

Numba compiles these functions, and every value in them is an int64. `words.py` has the layout of
the memory that they use.

Each thread gets a fixed share of the work-items, so that repeated launches find their data in the
same core's cache. It takes a batch of them at a time, which is called a grain. When its share is
done, it helps with the shares of the others.
"""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.extending import intrinsic

from hetero.backends.cpu.threads import words as at
from hetero.backends.cpu.threads.words import ASLEEP, IDLE, INVITED, WORKING
from hetero.backends.llvm.intrinsics import typed_intrinsic
from hetero.backends.llvm.lowering import LONG, WORD, Value, call
from hetero.backends.llvm.numba_modules import plain_module, target_machine

_SPINS_BEFORE_SLEEP = 2**14  # This takes about half a millisecond.
_SPINS_BEFORE_YIELD = 2**9
_TICK_MICROSECONDS = 100_000  # The main thread looks for a Ctrl-C this often during a launch.
_GATE_MICROSECONDS = 100
_ANY_STRIDES = 0x18  # PyBUF_STRIDES


def launch(job: int, block: int, watch: int) -> int:
    """Run a launch to its end. Return the reason why it was stopped, or 0."""
    write(block, watch)
    gate = read(watch + at.GATE)
    add(watch + at.RUNNING, 1)
    # Wait while another thread forks.
    while read(gate) != 0 and read(gate) != read(watch + at.THREAD):
        add(watch + at.RUNNING, -1)
        call_sleep(_GATE_MICROSECONDS)
        add(watch + at.RUNNING, 1)
    way, members = read(job + at.JOB_WAY), read(job + at.JOB_MEMBERS)
    is_plain = 0
    if way != at.NO_ATOMICS:
        if read(watch + at.WAY) != 0:  # Ctrl-C's handler is launching, inside a launch.
            members = 1
        is_plain = call_start_updates(watch, way)
    if is_plain < 0:
        pass  # It was stopped while it waited.
    elif members > 1:
        call_lead(job, block)
    else:
        function, count = read(job + at.JOB_FUNCTION), read(job + at.JOB_COUNT)
        begin, grain = 0, read(job + at.JOB_GRAIN)
        while begin < count:
            invoke(function, block, begin, begin + grain if begin + grain < count else count)
            begin += grain
            if begin < count and read(watch + at.IS_DUE) != 0 and call_attend(watch) != 0:
                begin = count
    if is_plain > 0:
        write(watch + at.WAY, 0)
        write(gate + at.PLAIN_UPDATER, 0)
    if way != at.NO_ATOMICS:
        add(gate + at.UPDATERS, -1)
    add(watch + at.RUNNING, -1)
    return read(watch + at.STOPPED)


def start_updates(watch: int, way: int) -> int:
    """Wait until no other thread's launch makes plain updates in place of atomics.

    Return 1 if this launch may now make them itself, which needs it to be the only one with
    atomics. Return 0 if it must make real atomics, and -1 if it has been stopped.
    """
    gate, thread = read(watch + at.GATE), thread_ident()
    add(gate + at.UPDATERS, 1)
    while read(gate + at.PLAIN_UPDATER) != 0 and read(gate + at.PLAIN_UPDATER) != thread:
        if read(watch + at.IS_DUE) != 0 and call_attend(watch) != 0:
            return -1
        call_sleep(_GATE_MICROSECONDS)
    if way == 0 or swap_if(gate + at.PLAIN_UPDATER, 0, thread) != 0:
        return 0
    if add(gate + at.UPDATERS, 0) != 1:
        return write(gate + at.PLAIN_UPDATER, 0)
    lock = watch + at.WAY + at.LOCK_BYTES
    while lock < watch + at.WATCH:  # A launch that was stopped may have left some locked.
        write(lock, 0)
        lock += at.LOCK_BYTES
    write(watch + at.WAY, way)
    return 1


def launch_from_python(unused: int, arguments: int, count: int) -> int:
    """Call `launch` as a Python built-in function, which takes two `bytes` and an `int`."""
    job, block = start_of_bytes(read(arguments)), start_of_bytes(read(arguments + 8))
    watch = from_python_int(read(arguments + 16))
    thread = save_thread()
    cause = call_launch(job, block, watch)
    restore_thread(thread)
    return to_python_int(cause)


def address_of_array(unused: int, arguments: int, count: int) -> int:
    """A built-in function that asks the buffer protocol where an array's first element is."""
    view = new_buffer_view()
    if get_buffer(read(arguments), view, _ANY_STRIDES) != 0:
        return 0  # Python raises the exception that is set
    address = read(view)
    release_buffer(view)
    return to_python_int(address)


def attend(watch: int) -> int:
    """Handle any Ctrl-C that has come. Return why the launch must end, or 0."""
    is_main = read(watch + at.HANDLES_SIGNALS) != 0 and read(watch + at.THREAD) == thread_ident()
    if is_main and read(watch + at.STOPPED) == 0:
        write(watch + at.IS_DUE, 0)
        if start_thread(address_of_tick(), watch) == -1:
            write(watch + at.IS_DUE, 1)
        gil = take_gil()
        if was_interrupted() != 0:
            result = call_object(read(watch + at.HANDLER))
            release_object(result)
            if result == 0:  # The handler has raised.
                exception = watch + at.EXCEPTION
                take_exception(exception, exception + 8, exception + 16)
                write(watch + at.STOPPED, at.BY_HANDLER)
                write(watch + at.IS_DUE, 1)
        release_gil(gil)
    return read(watch + at.STOPPED)


def tick(watch: int) -> int:
    """Sleep, then make the next safepoint due. The thread then ends, so idle time has no timer."""
    call_sleep(_TICK_MICROSECONDS)
    return write(watch + at.IS_DUE, 1)


def sleep(microseconds: int) -> int:
    lock = new_lock()
    acquire(lock, -1, 0)
    acquire(lock, microseconds, 0)
    release(lock)
    return free_lock(lock)


def lead(job: int, block: int) -> int:
    """Share a launch among the pool's threads, do one share, and wait for the others."""
    pool, function, watch = read(job + at.JOB_POOL), read(job + at.JOB_FUNCTION), read(block)
    count, grain = read(job + at.JOB_COUNT), read(job + at.JOB_GRAIN)
    members = read(job + at.JOB_MEMBERS)
    begin = 0
    while swap_if(pool + at.IS_BUSY, 0, 1) != 0:  # While another launch has the pool, work alone.
        invoke(function, block, begin, begin + grain if begin + grain < count else count)
        begin += grain
        if begin >= count or (read(watch + at.IS_DUE) != 0 and call_attend(watch) != 0):
            return 0
    write(pool + at.FUNCTION, function)
    write(pool + at.BLOCK, block)
    write(pool + at.GRAIN, grain)
    write(pool + at.MEMBERS, members)
    first, grains = pool + at.SLOTS, divide(count - begin + grain - 1, grain)
    member, start = 0, begin
    while member < members:
        stop = begin + divide(grains * (member + 1), members) * grain
        write(first + member * at.SLOT + at.NEXT, start)
        write(first + member * at.SLOT + at.STOP, stop if stop < count else count)
        member, start = member + 1, stop
    slot, end = first + at.SLOT, first + members * at.SLOT
    while slot < end:
        if swap(slot + at.STATE, INVITED) == ASLEEP:
            release(read(slot + at.LOCK))
        slot += at.SLOT
    call_work(pool, first)
    slot, spins = first + at.SLOT, 0
    while slot < end:
        # Do not wait for a worker that has not started on this launch.
        if read(slot + at.STATE) != WORKING and swap_if(slot + at.STATE, INVITED, IDLE) != WORKING:
            slot += at.SLOT
        elif spins < _SPINS_BEFORE_YIELD:
            spins += relax()
        else:
            if read(watch + at.IS_DUE) != 0:  # A worker may be in a loop that never ends.
                call_attend(watch)
            yield_core()
    return write(pool + at.IS_BUSY, 0)


def serve(slot: int) -> int:
    """Run a pool thread for ever. Between launches it spins for a while, and then sleeps."""
    pool, spins = read(slot + at.POOL), 0
    while pool != 0:
        if (
            read(slot + at.STATE) == INVITED
            and swap_if(slot + at.STATE, INVITED, WORKING) == INVITED
        ):
            call_work(pool, slot)
            write(slot + at.STATE, IDLE)
            spins = 0
        elif spins < _SPINS_BEFORE_SLEEP:
            spins += relax()
        elif swap_if(slot + at.STATE, IDLE, ASLEEP) == IDLE:
            acquire(read(slot + at.LOCK), -1, 0)
            spins = 0
    return 0


def work(pool: int, slot: int) -> int:
    """Run the work-items that are left in this thread's slot, then those in the other slots."""
    function, block = read(pool + at.FUNCTION), read(pool + at.BLOCK)
    grain, left = read(pool + at.GRAIN), read(pool + at.MEMBERS)
    end, watch = pool + at.SLOTS + left * at.SLOT, read(block)
    while left > 0:
        stop = read(slot + at.STOP)
        begin = add(slot + at.NEXT, grain) if read(slot + at.NEXT) < stop else stop
        if begin < stop:
            invoke(function, block, begin, begin + grain if begin + grain < stop else stop)
            if read(watch + at.IS_DUE) != 0 and call_attend(watch) != 0:
                return 0
        else:
            slot = slot + at.SLOT if slot + at.SLOT < end else pool + at.SLOTS
            left -= 1
    return 0


def object_code() -> bytes:
    functions: tuple[Callable[..., int], ...] = (launch, attend, tick, sleep, lead, serve, work)
    functions += (start_updates, launch_from_python, address_of_array)
    module, *others = (plain_module(each, f"hetero_{each.__name__}") for each in functions)
    for other in others:
        module.link_in(other)
    return bytes(target_machine().emit_object(module))


def _primitive(generate: Callable[..., Value], count: int | None = None) -> Callable[..., int]:
    count = generate.__code__.co_argcount - 1 if count is None else count
    primitive: Callable[..., int] = typed_intrinsic(
        intrinsic,
        types.int64(*[types.int64] * count),
        lambda builder, operands: generate(builder, *operands),
    )
    return primitive


def _c_function(name: str, count: int, result: Any = LONG) -> Callable[..., int]:
    """Let compiled code call a C function that takes `count` integers or pointers."""
    return _primitive(
        lambda builder, *values: builder.sext(call(builder, name, result, *values), LONG), count
    )


call_lead, call_work = _c_function("hetero_lead", 2), _c_function("hetero_work", 2)
call_attend, call_sleep = _c_function("hetero_attend", 1), _c_function("hetero_sleep", 1)
call_launch, yield_core = _c_function("hetero_launch", 3), _c_function("hetero_yield", 0)
call_start_updates = _c_function("hetero_start_updates", 2)

# Python's C API, which has threads and locks on every system.
thread_ident = _c_function("PyThread_get_thread_ident", 0)
start_thread = _c_function("PyThread_start_new_thread", 2)
new_lock, free_lock = _c_function("PyThread_allocate_lock", 0), _c_function("PyThread_free_lock", 1)
acquire = _c_function("PyThread_acquire_lock_timed", 3)
release = _c_function("PyThread_release_lock", 1)
take_gil = _c_function("PyGILState_Ensure", 0, WORD)
release_gil = _c_function("PyGILState_Release", 1)
was_interrupted = _c_function("PyOS_InterruptOccurred", 0, WORD)
call_object = _c_function("PyObject_CallNoArgs", 1)
release_object = _c_function("Py_DecRef", 1)
take_exception = _c_function("PyErr_Fetch", 3)
save_thread = _c_function("PyEval_SaveThread", 0)
restore_thread = _c_function("PyEval_RestoreThread", 1)
start_of_bytes = _c_function("PyBytes_AsString", 1)
from_python_int = _c_function("PyLong_AsLongLong", 1)
to_python_int = _c_function("PyLong_FromLongLong", 1)
get_buffer = _c_function("PyObject_GetBuffer", 3, WORD)
release_buffer = _c_function("PyBuffer_Release", 1)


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
    return builder.atomic_rmw("add", _word(builder, address), value, "seq_cst")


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
def address_of_tick(builder: Any) -> Value:
    function = llvm.Function(builder.module, llvm.FunctionType(LONG, [LONG]), "hetero_tick")
    return builder.ptrtoint(function, LONG)


@_primitive
def new_buffer_view(builder: Any) -> Value:
    """Make room on the stack for a `Py_buffer`, whose first field is the array's address."""
    return builder.ptrtoint(builder.alloca(LONG, 10), LONG)


@_primitive
def relax(builder: Any) -> Value:
    """Pause for one round of a spin loop, and return 1."""
    if platform.machine().lower() in ("x86_64", "amd64"):
        call(builder, "llvm.x86.sse2.pause", llvm.VoidType())
    return LONG(1)
