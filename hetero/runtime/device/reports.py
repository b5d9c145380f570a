"""Reads what kernels report: their failed checks, and what they print."""

import sys
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

import numpy as np

from hetero.backends.interface import Bytes, Hardware, Memory, Queue
from hetero.caching import cached_property
from hetero.compiler.ir import nodes as ir
from hetero.compiler.ir.printer import traceback
from hetero.compiler.ir.text import filled
from hetero.compiler.program import (
    ERROR_WORDS,
    PARTIAL_BYTES,
    PRINTED_WORDS,
    Program,
    line_words,
    most_lines,
)
from hetero.language.errors import KernelWarning
from hetero.runtime.device.pool import Pool

_Error = TypeVar("_Error", bound=Exception)

_MOST_LAUNCH_IDS = 2**31 - 1
_MOST_PENDING_ERRORS = 4096
_MARK = "_is_from_hetero_kernel"  # an attribute of an exception, which pickling keeps
_NO_ERROR = np.zeros(8 * ERROR_WORDS, np.uint8)

_holder = threading.local()
_launch_ids = count()
_pending_errors: "weakref.WeakValueDictionary[int, PendingError]" = weakref.WeakValueDictionary()


class PendingError:
    """What is needed to build the exception for a launch, should one of its checks fail.

    The kernel is given `launch_id`, and writes it into the `ErrorRecord` when it fails.
    """

    def __init__(self, program: Program, sizes: Mapping[str, Any]) -> None:
        self.launch_id = next(_launch_ids) % _MOST_LAUNCH_IDS + 1
        self._name, self._failures, self._sizes = program.function.name, program.failures, sizes
        _pending_errors[self.launch_id] = self

    def exception(self, number: int, value: int, limit: int, *details: int) -> Exception:
        failure = self._failures[number]
        shape = tuple(self._sizes[key] for key in failure.shape)
        problem = failure.message.format(value=value, limit=limit, last=limit - 1, shape=shape)
        problem += filled(failure.template, iter(details[failure.ids :]))
        lines = [f"in kernel `{failure.kernel or self._name}`: {problem}"]
        lines += traceback(failure.position, failure.calls)
        if ids := details[: failure.ids]:
            lines.append(f"The work-item was {ids if len(ids) > 1 else ids[0]}.")
        return as_kernel_failure(failure.exception("\n".join(lines)))


def as_kernel_failure(error: _Error) -> _Error:
    vars(error)[_MARK] = True
    return error


def is_kernel_failure(error: BaseException) -> bool:
    """Whether a kernel's own check or `raise` gave this error, as it would on any other device."""
    return _MARK in vars(error)


class ErrorRecord:
    """Device memory in which the first work-item that fails a check writes the details.

    It lasts as long as its queue, and many launches share it.
    """

    def __init__(self, queue: Queue, pool: Pool, hardware: Hardware) -> None:
        self._queue, self._pool, self._hardware = queue, pool, hardware
        self._published: Bytes | None = None
        self._stale: list[Bytes] = []
        self.memory = pool.take(_NO_ERROR.nbytes)
        self.forget()
        self.pending_errors: set[PendingError] = set()  # each is added once its launch is queued

    @cached_property
    def partials(self) -> Memory:
        """The memory in which the stages of these launches hand on their partial results."""
        return self._pool.take(PARTIAL_BYTES)

    def inputs(self, program: Program, pending_error: PendingError | None) -> dict[str, Any]:
        """The inputs of a launch that reports to this record."""
        return {
            ir.ERRORS.key: self.memory.handle,
            ir.LAUNCH_ID.key: pending_error and pending_error.launch_id,
            ir.PARTIALS: len(program.stages) > 1 and self.partials.handle,
            ir.STAGE.key: 0,
        }

    @property
    def is_crowded(self) -> bool:
        return len(self.pending_errors) > _MOST_PENDING_ERRORS

    def publish(self) -> None:
        """Queue a copy of the record to the host.

        A wait for one event can then read that copy, and need not wait for later work.
        """
        if self.pending_errors:
            if (published := self._published) is None:
                published = self._hardware.allocate_pinned(_NO_ERROR.nbytes)
                published[:] = 0
                self._published = published
            self._queue.download(published, self.memory, 0)

    @property
    def has_published_failure(self) -> bool:
        published = self._published
        return published is not None and published.tobytes() != _NO_ERROR.tobytes()

    def published_failure(self) -> Exception | None:
        """The failure in the host's copy, if any. It is left there to be raised later."""
        published = self._published
        return None if published is None else _failure(*published.view(np.int64).tolist())

    def raise_published(self) -> None:
        """Raise the failure in the host's copy, if any, and clear it.

        Copies that are queued already would show the same failure again. So their array is set
        aside, and later copies go to a new one.
        """
        published = self._published
        if published is not None and self.has_published_failure:
            self._published, words = None, published.view(np.int64).tolist()
            self._stale.append(published)
            self.forget()
            _raise(*words)

    def forget(self) -> None:
        """Discard any failure of the launches that are queued so far."""
        self._queue.upload(self.memory, 0, _NO_ERROR)

    def raise_any(self) -> None:
        if not self.pending_errors:
            return
        judged = self.pending_errors.copy()
        words = np.empty(ERROR_WORDS, np.int64)
        self._queue.download(words.view(np.uint8), self.memory, 0)
        self._queue.synchronize()
        self.pending_errors.difference_update(judged)
        self._stale = []
        if words[0]:
            self.forget()
            if self._published is not None:
                self._stale, self._published = [self._published], None
            _raise(*words.tolist())


def _failure(launch_id: int, *details: int) -> Exception | None:
    pending_error = _pending_errors.get(launch_id)
    return pending_error.exception(*details) if pending_error else None


def _raise(*words: int) -> None:
    if failure := _failure(*words):
        raise failure


@contextmanager
def holding_prints() -> Iterator[list[str]]:
    """Inside this `with`, what this thread's launches print goes to a list and not to stdout."""
    lines: list[str] = []
    _holder.write = lines.append
    try:
        yield lines
    finally:
        _holder.write = None


class Printout:
    """Device memory for the lines that one launch prints."""

    def __init__(self, queue: Queue, pool: Pool, program: Program) -> None:
        self._queue, self._program = queue, program
        self.memory = pool.take(8 * PRINTED_WORDS)
        weakref.finalize(self, pool.give_back, self.memory).atexit = False
        queue.upload(self.memory, 0, _NO_ERROR)

    def show(self) -> None:
        write = getattr(_holder, "write", None) or sys.stdout.write
        width = line_words(self._program.prints)
        total = int(self._words(0, 1)[0])
        kept = min(total, most_lines(self._program.prints))
        for number, *words in self._words(1, kept * width).reshape(kept, width).tolist():
            write(filled(self._program.prints[number].template, iter(words)))
        if kept < total:
            name = self._program.function.name
            message = f"`{name}` printed {total} lines, and only {kept} fit. Print under an `if`."
            warnings.warn(message, KernelWarning, stacklevel=2)

    def _words(self, start: int, count: int) -> np.ndarray[Any, Any]:
        words = np.empty(count, np.uint64)
        if count:
            self._queue.download(words.view(np.uint8), self.memory, 8 * start)
            self._queue.synchronize()
        return words
