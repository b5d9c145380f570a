"""`ht.imap`, which calls a function on each item of an iterable, on several devices at once."""

import operator
import reprlib
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any, TypeVar

from hetero.language.errors import Error
from hetero.runtime.device.devices import scope
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.spreading.progress import Progress, check_progress
from hetero.spreading.scheduling.task_scheduler import TaskScheduler
from hetero.spreading.scheduling.worker_sets import WorkerSet
from hetero.spreading.workers.threads import ctrl_c

Item = TypeVar("Item")
Value = TypeVar("Value")


def imap(
    task: Callable[[Item], Value],
    inputs: Iterable[Item],
    *,
    devices: Any = None,
    prefetch: int = 2,
    ordered: bool = True,
    progress: bool | None = None,
) -> Iterator[Value]:
    """Yield `task(item)` for each item of `inputs`, running several calls at once.

    `devices` is as for `ht.spread`. Each call runs with one of the devices current, on a stream of
    its own. A background thread pulls `inputs`, and stays `prefetch` items for each device ahead of
    the consumer. With `ordered=False`, results come as soon as they are ready.

    If a device fails, its item runs again on another, so a task should be safe to repeat.
    """
    refuse_in_capture("ht.imap", "Capture inside the task.")
    if scope.tape:
        raise Error("ht.imap cannot be inside a tape, since the work of its tasks has no gradient.")
    check_progress(progress)
    if not callable(task):
        raise TypeError(f"task must be a function of one item, not {reprlib.repr(task)}.")
    if not isinstance(prefetch, Integral) or prefetch < 1:
        raise (ValueError if isinstance(prefetch, Integral) else TypeError)(
            f"prefetch must be an int from 1 up, not {prefetch!r}."
        )
    if not (isinstance(inputs, Iterable) or hasattr(inputs, "__getitem__")):
        advice = " Call it, and pass what it returns." * callable(inputs)
        raise TypeError(f"inputs must be iterable, and {inputs!r} is not.{advice}")
    bar = Progress(progress, getattr(task, "__name__", "tasks"), _length(inputs), "task")
    items, worker_set = iter(inputs), WorkerSet(devices)
    return _results(TaskScheduler(task, items, worker_set, int(prefetch), bool(ordered), bar), bar)


def _length(inputs: Iterable[Any]) -> int | None:
    """Return the number of items for the progress bar, or None if it is not known."""
    try:
        return operator.length_hint(inputs) or None
    except OverflowError:  # such as range(2**100)
        return None


def _results(scheduler: TaskScheduler, progress: Progress) -> Iterator[Any]:
    """Yield the scheduler's results, and stop its threads however the consumer's loop ends.

    After a `break` or a task's error, the calls under way are waited for. After Ctrl-C or an
    exception from another signal handler, they are interrupted.
    """
    interruption: type[BaseException] | None = None
    failure = None
    try:
        scheduler.start()
        while outcome := scheduler.next_outcome():
            if failure := outcome.error:
                raise failure
            scheduler.failures.warn("its tasks")
            ctrl_c.install()  # each time, since Jupyter resets the handler for each cell
            presses = ctrl_c.count
            yield outcome.value
            del outcome  # it may be large, so do not hold it while waiting for the next
    except GeneratorExit:
        interruption = KeyboardInterrupt if ctrl_c.count > presses else None
        raise
    except BaseException as error:  # any signal's handler may raise, not only that of Ctrl-C
        interruption = None if error is failure or isinstance(error, Warning) else type(error)
        raise
    finally:
        if scheduler.has_threads:
            ctrl_c.remove()
            scheduler.stop(interruption)
            progress.close()
