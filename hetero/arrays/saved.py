"""How an array is pickled. Saved pickles name this module and `restore`, so neither may move.

Version 1 is `restore(1, {"values": a NumPy array, "device": its device's name})`. Records
also have their "layout" there.
"""

import copyreg
import pickle
import warnings
from typing import Any

from hetero.arrays.array import Array
from hetero.arrays.creation import array
from hetero.language.errors import DeviceError, KernelWarning
from hetero.runtime.launch.interceptors import refuse_in_tape
from hetero.runtime.memory.storage import region_of

VERSION = 1


def restore(version: int, state: dict[str, Any]) -> Array:
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"this array was saved in format {version}, and this hetero reads up to {VERSION}. "
            "Upgrade hetero."
        )
    layout = state.get("layout")
    try:
        return array(state["values"], device=state["device"], layout=layout)
    except (DeviceError, MemoryError) as error:  # the data matters more than the place
        message = f"an array saved on {state['device']} is loaded on the CPU, because {error}"
        warnings.warn(message, KernelWarning, stacklevel=2)
        return array(state["values"], device="cpu", layout=layout)


def _save(saved: Array) -> tuple[Any, ...]:
    refuse_in_tape("a pickle of floats", region_of(saved))
    state = {"values": saved.numpy(), "device": saved.device.name}
    return restore, (VERSION, state | {"layout": saved.layout} if saved.layout else state)


copyreg.pickle(Array, _save)
