"""Tells the profiler of `ht.profile`, if there is one, of copies and compiles."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from hetero.backends.interface import Copy, Memory
from hetero.runtime.device.devices import Device, scope
from hetero.runtime.device.stream_state import StreamState


def direction_of(copy: Copy) -> str:
    if not isinstance(copy.source, Memory):
        return "upload"
    return "copy" if isinstance(copy.to, Memory) else "download"


def queue_copy(device: Device, stream: StreamState, copy: Copy, subject: str = "") -> None:
    """Put a copy on the stream's queue. `subject` says in a profile what was copied."""
    run = stream.queue.copy
    if profiler := scope.profiler:
        run = profiler.bind_copy(device, stream, run, direction_of(copy), subject, copy.nbytes)
    run(copy)


@contextmanager
def timed_compile(name: str) -> Iterator[None]:
    """The time inside this `with` is spent on compiling that kernel."""
    start = time.perf_counter()
    try:
        yield
    finally:
        if scope.profiler:
            scope.profiler.add_compiling(name, start, time.perf_counter())
