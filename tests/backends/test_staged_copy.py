"""The copier that CUDA uses for large arrays, driven through OpenCL so that it needs no GPU."""

import ctypes
import itertools
from functools import partial

import numpy as np
import pytest

import hetero as ht
from hetero.backends.interface import Rows
from hetero.backends.llvm import staged_copy
from hetero.backends.llvm.calls import NativeCall, address_of
from hetero.runtime.device.devices import state_of


@pytest.fixture
def hardware(monkeypatch):
    monkeypatch.setattr(staged_copy, "_BUFFER_BYTES", 1000)
    monkeypatch.setattr(staged_copy, "usable_cores", lambda: 3)
    try:
        return state_of(ht.device("opencl")).hardware
    except ht.DeviceError as error:
        pytest.skip(str(error))


def copier_for(hardware):
    events = itertools.count(1)
    return staged_copy.ParallelCopier(hardware.allocate_pinned, events.__next__, lambda job: job())


def driver_for(queue):
    from hetero.backends.opencl.recording import copy_call, finish_call

    copy, finish = partial(copy_call, queue.queue), finish_call(queue.queue)
    return staged_copy.DriverCalls(copy, lambda event: finish)


@pytest.mark.parametrize("nbytes", [1, 1000, 2001, 54_321])
def test_threads_share_a_copy_in_both_directions(hardware, nbytes):
    queue, memory, copier = hardware.new_queue(), hardware.allocate(60_000), copier_for(hardware)
    sent = np.random.default_rng(0).integers(1, 256, (1, nbytes), np.uint8)
    plain, back = np.zeros_like(sent), np.zeros_like(sent)
    assert copier.copy(Rows(memory, 7, sent), False, driver_for(queue)) == 0
    queue.download(plain[0], memory, 7)
    queue.synchronize()
    assert copier.copy(Rows(memory, 7, back), True, driver_for(queue)) == 0
    assert np.array_equal(plain, sent) and np.array_equal(back, sent)


def test_the_drivers_error_is_returned(hardware):
    driver, too_small = driver_for(hardware.new_queue()), hardware.allocate(1500)
    row = Rows(too_small, 0, np.zeros((1, 5000), np.uint8))
    assert copier_for(hardware).copy(row, False, driver) == -30  # CL_INVALID_VALUE


def test_a_buffer_is_waited_for_only_when_it_is_needed_again(hardware, monkeypatch):
    monkeypatch.setattr(staged_copy, "usable_cores", lambda: 1)
    log, queue = [], hardware.new_queue()
    note = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64)(lambda event: log.append(event) or 0)
    driver = driver_for(queue)._replace(
        record=lambda event: NativeCall(address_of(note), (event,)),
        wait=lambda event: NativeCall(address_of(note), (-event,)),
    )
    copier, memory = copier_for(hardware), hardware.allocate(4000)
    copier.copy(Rows(memory, 0, np.zeros((1, 4000), np.uint8)), False, driver)
    queue.synchronize()
    assert log == [1, 2, -1, 1, -2, 2, -1, -2]
