"""Records commands as a CUDA graph.

The nodes are added one by one. Capturing a stream would fail if another thread, or a finaliser,
synchronised the device during the capture.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver

from hetero.backends.cuda.context import CudaContext, check
from hetero.backends.interface import Copy, Playback, Recording
from hetero.backends.llvm.calls import NativeCall, Script, address_of

# This adds a node to a graph, after the given nodes, and returns it.
AddNode = Callable[[Any, list[Any]], Any]

# The gap between kernels is shorter within a graph than between two graphs. So several repeats of a
# short step are put in one graph, which is called a batch.
_MOST_BATCHED_COMMANDS = 128
_LONGEST_BATCH = 1e-3  # This is in estimated seconds.
_MOST_BRIEF_LAUNCHES = 64


class CudaRecording(Recording):
    def __init__(
        self, context: CudaContext, stream: Any, nodes: Sequence[AddNode], seconds: float
    ) -> None:
        self._context, self._stream = context, int(stream)
        self._batch = max(
            1, min(_MOST_BATCHED_COMMANDS // len(nodes), int(_LONGEST_BATCH / seconds))
        )
        self._nodes, self._seconds = nodes, seconds
        self._scripts: dict[int, Script] = {}  # The key is the number of steps in the graph.
        self._script(1)
        most = self._script(self._batch).rounds_between_drains
        self._brief_batches = min(_MOST_BRIEF_LAUNCHES, most)

    def is_brief(self, times: int) -> bool:
        return times // self._batch <= self._brief_batches

    def play(self, times: int, playback: Playback) -> None:
        *first, (last, rounds) = self._rounds(times)
        for script, count in first:
            check(self._context.within(script.repeat, count, playback))
        playback.begin()
        check(self._context.within(last.repeat, rounds, playback))

    def as_calls(self, times: int) -> list[NativeCall]:
        return [script.as_call(count) for script, count in self._rounds(times)]

    def _rounds(self, times: int) -> list[tuple[Script, int]]:
        """Return the scripts that together make `times` steps, each with its repeat count."""
        batches, rest = divmod(times, self._batch)
        sizes = ((rest, 1), (self._batch, batches))
        return [(self._script(steps), count) for steps, count in sizes if steps and count]

    def _script(self, steps: int) -> Script:
        if steps not in self._scripts:
            self._scripts[steps] = self._instantiate([*self._nodes] * steps, self._seconds * steps)
        return self._scripts[steps]

    def _instantiate(self, nodes: Sequence[AddNode], seconds: float) -> Script:
        context = self._context
        graph, last = context.call(driver.cuGraphCreate, 0), list[Any]()
        try:
            for add in nodes:
                last = [add(graph, last)]
            ready = context.call(driver.cuGraphInstantiate, graph, 0)
        finally:
            context.call(driver.cuGraphDestroy, graph)
        launch = NativeCall(address_of(context.library.cuGraphLaunch), (int(ready), self._stream))
        script = Script([launch], _drain(context, self._stream), seconds)
        weakref.finalize(script, context.release, driver.cuGraphExecDestroy, ready).atexit = False
        return script


class CudaChain(Recording):
    """A sequence of CUDA graphs, of which some may repeat."""

    def __init__(
        self, context: CudaContext, stream: int, calls: Sequence[NativeCall], seconds: float
    ) -> None:
        self._context, self._script = context, Script(calls, _drain(context, stream), seconds)

    def is_brief(self, times: int) -> bool:
        return False

    def play(self, times: int, playback: Playback) -> None:
        playback.begin()
        check(self._context.within(self._script.repeat, times, playback))

    def as_calls(self, times: int) -> list[NativeCall]:
        return [self._script.as_call(times)]


def _drain(context: CudaContext, stream: int) -> NativeCall:
    return NativeCall(address_of(context.library.cuStreamSynchronize), (stream,))


def copy_node(context: CudaContext, copy: Copy) -> AddNode:
    description = driver.CUDA_MEMCPY3D()
    description.dstDevice, description.srcDevice = copy.addresses()
    description.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    description.srcMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    description.WidthInBytes, description.Height, description.Depth = copy.nbytes, 1, 1
    return lambda graph, after: context.call(
        driver.cuGraphAddMemcpyNode, graph, after or None, len(after), description, context.handle
    )
