"""Waits that Ctrl-C can interrupt. A driver's own cannot be."""

import threading
import time
from concurrent.futures import Future

from hetero.backends.interface import Marker

_SPIN_ON_GPU, _SPIN_ELSEWHERE = 0.02, 1e-4  # seconds; elsewhere the work needs this core


class Passed(Marker):
    def wait(self) -> None:
        """Its work has ended."""

    def done(self) -> bool:
        return True

    def seconds_since(self, earlier: object) -> float:
        return float("nan")


PASSED = Passed()


def wait_for(marker: Marker, *, is_gpu: bool) -> None:
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        marker.wait()
        return
    end = time.perf_counter() + (_SPIN_ON_GPU if is_gpu else _SPIN_ELSEWHERE)
    while not marker.done():
        if time.perf_counter() > end:
            _wait_in_another_thread(marker)
            return


def _wait_in_another_thread(marker: Marker) -> None:
    outcome: Future[None] = Future()

    def wait() -> None:
        try:
            marker.wait()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    threading.Thread(target=wait, name="hetero-wait", daemon=True).start()
    outcome.result()
