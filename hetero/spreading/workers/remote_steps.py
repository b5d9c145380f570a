"""Runs batches of time steps on a Dask worker, in step with the other workers.

At the start of each step, a worker sends the others the halos that they need of its parts. It then
computes its middle, and waits only for its own halos. The client has no part in that.
"""

import pickle
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

from hetero.runtime.device.devices import Device
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.on_device import held
from hetero.spreading.on_device.time_steps import StepRun, TimeStep, calls_for
from hetero.spreading.workers import messages, service
from hetero.spreading.workers.interface import HaloPiece, HaloSends, Scalars, TilePhase
from hetero.spreading.workers.threads import check_interrupt

_POLL_SECONDS = 0.1


class PackedStep(NamedTuple):
    token: str  # of the job
    packed: bytes  # the opening, the outlined tasks, and the `HaloSends`


class _Turn(threading.local):
    """The step that this thread is running."""

    key: tuple[Any, ...] = ()  # its batch, its number in that, and the worker's name
    sent: list[tuple["Future[bytes]", str]]  # each answer to a send in its batch, and the address
    used: list[object]  # the keys of the halos that it has asked for


_turn = _Turn()
_inbox: dict[object, "Future[HostArray]"] = {}  # either side may be the first to make an entry
_steps: "weakref.WeakKeyDictionary[Any, tuple[TimeStep, HaloSends]]" = weakref.WeakKeyDictionary()


def run_batch(
    device: Device,
    batch: str,
    worker: tuple[str, str],
    packs: dict[str, bytes],
    steps: list[tuple[int, str, Scalars]],
) -> tuple[list[list[list[TilePhase]]], float]:
    """`worker` is its address and name, and a step is its number, its job's token and its numbers.

    Return the phases of each step's tiles, and the time on this clock.
    """
    address, name = worker
    prepared = {token: _prepared(device, address, token, each) for token, each in packs.items()}
    sender, phases, _turn.sent, _turn.used = messages.listener_at(address), [], [], []
    for number, token, scalars in steps:
        check_interrupt()
        step, sends = prepared[token]
        for (to, receiver), pieces in sends.items():
            halos = {
                (batch, number, receiver, e): held.read(None, e.token, e.window) for e in pieces
            }
            _turn.sent.append((messages.send(sender, to, "", "", _deliver, halos), to))
        _turn.key = batch, number, name
        try:
            phases.append(_run(StepRun(step, scalars)))
        finally:
            while _turn.used:
                _inbox.pop(_turn.used.pop(), None)
    for answer, to in _turn.sent:  # if one has failed, its receiver would wait for ever
        messages.result_of(_wait_for(answer), to)
    return phases, time.perf_counter()


def _run(run: StepRun) -> list[list[TilePhase]]:
    try:
        for call, _ in calls_for([run]):
            call(run)
        run.step.stream.wait()
        return run.wait()
    except BaseException as error:
        run.abandon(error)
        raise


def _prepared(
    device: Device, address: str, token: str, packed: bytes
) -> tuple[TimeStep, HaloSends]:
    opening, tasks, sends = pickle.loads(packed)
    runner: Any = service.runner_for(device, token, *opening)
    if runner not in _steps:
        own = [service.filled(*each)[0] for each in tasks]
        _steps[runner] = TimeStep(device, own, runner.launches, address, _expected), sends
    return _steps[runner]


def _deliver(device: object, halos: dict[object, HostArray]) -> None:
    for key, values in halos.items():
        _inbox.setdefault(key, Future()).set_result(values)


def _expected(piece: HaloPiece) -> Callable[[], HostArray]:
    _turn.used.append(key := (*_turn.key, piece))
    arrival = _inbox.setdefault(key, Future())
    return lambda: _wait_for(arrival).result()


def _wait_for(future: "Future[Any]") -> "Future[Any]":
    """A worker whose send has failed must end, since its neighbour will send no more."""
    while not future.done() and not wait([future], _POLL_SECONDS).done:
        check_interrupt()
        for answer, to in _turn.sent:
            if answer.done():
                messages.result_of(answer, to)
    return future
