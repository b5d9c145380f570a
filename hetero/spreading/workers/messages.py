"""Calls a function on a Dask worker by a message straight to it, for work on resident arrays.

A Dask task goes by way of the scheduler, which takes longer than many a time step. The client and
the workers already have connections to each other, and these messages use those.
"""

import asyncio
import pickle
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from hetero.language.errors import DeviceError
from hetero.runtime import registry
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.on_device import held
from hetero.spreading.workers import service
from hetero.spreading.workers.interface import HaloPiece
from hetero.spreading.workers.threads import in_helper

_listeners: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()


def listener_at(address: str) -> Any:
    """The Dask worker of this process that has that address."""
    return _listeners[address]


def listen(dask_worker: Any) -> None:
    """Make this Dask worker answer our messages. It must be asked to by `Client.run`."""
    dask_worker.handlers["hetero"] = _answer
    held.peer_readers[:] = [partial(_fetch_halo, dask_worker)]
    _listeners[dask_worker.address] = dask_worker


def send(
    sender: Any, address: str, key: str, device: str, function: Callable[..., Any], *arguments: Any
) -> "Future[bytes]":
    """Start `function(device, *arguments)` on a worker. `sender` is a Dask client or worker.

    With a key, the call gets a thread, and `stop` can interrupt it. Any other must be brief.
    """
    message = pickle.dumps((key, device, function, arguments), pickle.HIGHEST_PROTOCOL)

    async def ask() -> bytes:
        answer: bytes = await sender.rpc(address).hetero(message=message)
        return answer

    return asyncio.run_coroutine_threadsafe(ask(), sender.loop.asyncio_loop)


def result_of(answer: "Future[bytes]", address: str) -> Any:
    """Return what the function has returned, or raise what it has raised."""
    try:
        wrapped = pickle.loads(answer.result())
    except Exception as error:
        raise DeviceError(f"the Dask worker at {address} does not answer ({error!r}).") from None
    return wrapped.unwrapped()


def stop(device: object, key: str) -> None:
    service.interrupt(key)


async def _answer(message: bytes) -> bytes:
    key, device, function, arguments = pickle.loads(message)
    call = partial(function, device and registry.device(device), *arguments)
    if key:
        result = await asyncio.wrap_future(in_helper(service.stoppable, key, call))
    else:
        result = service.wrapped_result(call)
    return pickle.dumps(result, pickle.HIGHEST_PROTOCOL)


def _fetch_halo(dask_worker: Any, halo: HaloPiece) -> HostArray:
    answer = send(dask_worker, halo.address, "", "", held.read, halo.token, halo.window)
    values: HostArray = result_of(answer, halo.address)
    return values
