"""Turns launches and functions into bytes that another process can run, even from a notebook."""

import pickle
from functools import lru_cache
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from hetero.backends.interface import Shape
from hetero.compiler import composites
from hetero.compiler.frontend import source
from hetero.compiler.frontend.captures import Rebindings
from hetero.language.errors import CompileError
from hetero.runtime.arguments.flattening import Arguments, as_array, map_leaves
from hetero.runtime.arguments.foreign import is_foreign
from hetero.runtime.arguments.lists import ListArgument, state_of_list
from hetero.runtime.arguments.stand_ins import needs_spread
from hetero.runtime.jit.specialisations import Definition
from hetero.runtime.launch.launch import Launch
from hetero.runtime.memory.storage import HostArray
from hetero.spreading.workers.interface import JobWork, PipelineStage


class _ArrayOutline:
    """Stands for an array in a packed launch. Its contents are sent later, with each tile."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype


class _PackedFunction:
    def __init__(self, packed: bytes) -> None:
        self.packed = packed

    def __call__(self) -> Any:
        """Unpack it. Being callable also lets it stand in a `partial` or a bound method."""
        return unpack_function(self.packed)


def pack_function(function: Any) -> bytes:
    """Pickle a function, with the source text that compiling it and its helpers will need."""
    texts = source.remember(function) if isinstance(function, FunctionType) else {}
    return pickle.dumps((cloudpickle.dumps(function), texts))


@lru_cache(maxsize=64)  # a new function object each time would be compiled each time
def unpack_function(packed: bytes) -> Any:
    code, texts = pickle.loads(packed)
    function = pickle.loads(code)
    if isinstance(function, FunctionType):
        source.adopt(function, texts)
    return function


def pack_item(item: Any) -> tuple[bytes, list[HostArray]]:
    """Pickle an item of `ht.imap`. Its arrays stay outside the pickle, so they are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(item, protocol=5, buffer_callback=buffers.append)
    return pickled, [np.frombuffer(each.raw(), np.uint8) for each in buffers]


def unpack_item(packed: tuple[bytes, list[HostArray]]) -> Any:
    return pickle.loads(packed[0], buffers=packed[1])


def pack_work(work: JobWork) -> bytes:
    stages = [(_pack_launch(launch), slots) for launch, slots in work.stages]
    finish = map_leaves(_packed_if_function, work.finish)
    return pickle.dumps((stages, cloudpickle.dumps(finish)))


def unpack_work(packed: bytes) -> JobWork:
    stages, finish = pickle.loads(packed)
    return JobWork(
        [PipelineStage(_unpack_launch(launch), slots) for launch, slots in stages],
        map_leaves(_restored, pickle.loads(finish)),
    )


def _packed_if_function(value: Any) -> Any:
    return _PackedFunction(pack_function(value)) if isinstance(value, FunctionType) else value


def _restored(value: Any) -> Any:
    if isinstance(value, _ArrayOutline):
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)
    return value() if isinstance(value, _PackedFunction) else value


def _pack_launch(launch: Launch) -> bytes:
    """Pickle a launch's kernel, shape and arguments, without the contents of its arrays."""

    def stand_in(value: Any) -> Any:
        if isinstance(value, ListArgument):
            state = state_of_list(value)
            return map_leaves(stand_in, state.placeholder(launch.arguments.lists.index(state)))
        if isinstance(value, np.ndarray) or is_foreign(value):
            array = as_array(value, "an argument")
            return _ArrayOutline(array.shape, array.dtype)
        if needs_spread(value):
            return _ArrayOutline(tuple(value.shape), np.dtype(value.dtype))
        return _packed_if_function(value)

    definition = launch.definition
    options = (
        definition.group,
        definition.precision,
        definition.checked,
        definition.rebindings.changing,
    )
    given, count = launch.arguments.given, len(launch.arguments.explicit.given)
    texts = source.remember(tuple(each for each in given if composites.contents(each)))
    arguments = (map_leaves(stand_in, given), count, texts)
    packed: bytes = cloudpickle.dumps(
        (pack_function(definition.function), options, launch.shape, *arguments)
    )
    return packed


def _unpack_launch(packed: bytes) -> Launch:
    """Rebuild a launch. Its arrays have the right shapes and types, but take no memory."""
    function, options, shape, given, count, texts = pickle.loads(packed)
    definition, given = _definition(function, options), map_leaves(_restored, given)
    source.adopt(tuple(each for each in given if composites.contents(each)), texts)
    arguments = Arguments(list(definition.parameters.parameters), given[:count])
    arguments.supplied = given[count:]
    launch = Launch(definition, shape, arguments, is_checked=True)
    if len(launch.arguments.given) != len(given):
        raise CompileError(
            f"`{launch.name}` finds other globals on the Dask worker than on the client. Pass the "
            "arrays and objects that it needs as arguments."
        )
    return launch


@lru_cache(maxsize=64)
def _definition(function: bytes, options: tuple[Any, ...]) -> Definition:
    definition = Definition(unpack_function(function), *options[:-1])
    definition.rebindings = Rebindings(options[-1])
    return definition
