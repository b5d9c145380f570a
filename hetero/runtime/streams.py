"""`ht.Stream` and `ht.Event`."""

import sys
from collections.abc import Callable
from operator import attrgetter

from hetero.backends.interface import DeviceEvent
from hetero.language.errors import DeviceError, Error
from hetero.runtime import registry
from hetero.runtime.device import deferred
from hetero.runtime.device.devices import Device, scope, state_of
from hetero.runtime.device.stream_state import StreamState
from hetero.runtime.device.submission import Promise, queued
from hetero.runtime.launch.interceptors import refuse_in_capture
from hetero.runtime.support.torch_internals import untraced


class Event:
    """The end of some queued work, from `ht.copy`, `stream.record()` or `graph.run()`."""

    __module__ = "hetero"
    __slots__ = ("__weakref__", "_device", "_event", "_stream", "_unchecked")

    def __init__(self, device: Device, stream: StreamState, event: DeviceEvent | None) -> None:
        self._device, self._stream, self._event = device, stream, event
        self._unchecked = stream.own.error_log.unchecked

    @untraced
    def wait(self) -> None:
        """Return when the work has ended. Raises the failure of any launch before it."""
        event = self._place()
        self._stream.wait_until(event)
        self._unchecked.raise_any()
        if isinstance(event, Promise) and event.playback.is_stopped:
            raise Error(
                "this work was stopped by Ctrl-C or a fork, so some steps may not have run."
            )

    def done(self) -> bool:
        """Whether the work has ended."""
        return self._place().done()

    def seconds_since(self, earlier: "Event") -> float:
        """The time from another event of the same device to this one. Waits for both."""
        _check_event(earlier, "earlier")
        if earlier._device is not self._device:
            raise DeviceError(
                f"the events are on {earlier._device} and on {self._device}, whose clocks differ. "
                "Use time.perf_counter() round their waits."
            )
        earlier.wait()
        self.wait()
        return self._place().seconds_since(queued(earlier._place()))

    def __repr__(self) -> str:
        state = "captured" if self._event is None else "done" if self.done() else "pending"
        return f"<hetero.Event on {self._device}: {state}>"

    def _place(self) -> DeviceEvent:
        if self._event is None:
            raise Error(
                "this copy was only recorded by ht.capture, so it has no end to wait for. Wait for "
                "the event that the graph's run() returns."
            )
        return self._event


def event_after_work(device: Device, borrowed: object = None) -> Event:
    """An event after the current stream's work. `borrowed` is host memory to keep until then."""
    stream = state_of(device).stream
    return Event(device, stream, None if scope.is_capturing else stream.record(borrowed))


class Stream:
    """A queue of work on one device. Different streams run side by side.

    Inside `with stream:`, this thread's launches and copies go to it, and its device is current.
    Work on one array keeps its program order, whichever streams it goes to.
    """

    __module__ = "hetero"

    def __init__(self, device: Device | str | None = None) -> None:
        self._device = registry.device_or_default(device)
        self._state = state_of(self._device).take_stream()

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # `_state` is missing if __init__ has raised, and `state_of` may be while Python exits.
        if hasattr(self, "_state") and not is_exiting():
            state_of(self._device).spare_streams.append(self._state)

    @property
    def device(self) -> Device:
        """Where its work runs."""
        return self._device

    def record(self) -> Event:
        """An event that ends with all the work queued here so far."""
        refuse_in_capture("stream.record()", "Use the event that the graph's run() returns.")
        deferred.finish(scope.pending, self._device)
        return Event(self._device, self._state, self._state.record())

    def wait(self, event: Event) -> None:
        """Work queued here from now on starts after `event`, which may be of any device."""
        _check_event(event, "event")
        refuse_in_capture("stream.wait()", "A graph keeps its program order without it.")
        self._state.follow(event._stream, event._place())

    def synchronize(self) -> None:
        """Wait for all work queued here, and raise any failure of that work."""
        deferred.finish(scope.pending, self._device)
        self._state.synchronize()

    def __enter__(self) -> "Stream":
        scope.enter(self._device, self._state)
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None:
                deferred.finish(scope.pending, self._device)
        finally:
            scope.leave()
        try:
            self._state.record(timed=False)  # so a wait for this work need not wait for later work
        except DeviceError:
            if kind is None:
                raise

    def __repr__(self) -> str:
        return f"<hetero.Stream on {self._device}>"

    def __reduce__(self) -> str:
        raise TypeError("a stream cannot be copied or pickled. Make a new ht.Stream.")


stream_state_of: Callable[[Stream], StreamState] = attrgetter("_state")


def _check_event(event: object, name: str) -> None:
    if not isinstance(event, Event):
        raise TypeError(f"{name} must be a ht.Event, such as stream.record(), not {event!r}.")
