"""What CUDA's driver, compiler and older GPUs ask of us. Compiling needs no GPU."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import hetero as ht
from hetero.backends.cuda.compiler import CudaCompiler
from hetero.runtime.device.devices import state_of
from hetero.runtime.launch.plan import LaunchPlan
from tests.helpers import add, define, needs_cuda_compiler, python, script


@ht.kernel
def tally(totals, x):
    i = ht.global_id()
    ht.atomic_add(totals, i % len(totals), x[i])


def tally_for(capability, dtype):
    launch, _ = tally[100]._prepare((np.zeros(7, dtype), np.ones(100, dtype)))
    return LaunchPlan(launch, CudaCompiler(capability)).program


def three_local_arrays(lengths):
    return define(f"""
        @ht.kernel(group=32)
        def mirror(out):
            a = ht.local_array({lengths[0]}, np.float32)
            b = ht.local_array({lengths[1]}, np.float32)
            c = ht.local_array({lengths[2]}, np.float32)
            k = ht.local_id()
            a[k], b[k], c[k] = k, 2 * k, 3 * k
            ht.barrier()
            out[ht.global_id()] = a[31 - k] + b[31 - k] + c[31 - k]
    """)


@needs_cuda_compiler
@pytest.mark.parametrize(
    ("capability", "dtype", "instruction"),
    [((5, 0), "f8", "cas.b64"), ((5, 0), "f4", "add.f32"), ((6, 0), "f8", "add.f64")],
)
def test_old_gpus_add_float64_by_compare_and_exchange(capability, dtype, instruction):
    ptx = CudaCompiler((7, 5)).assembly(tally_for(capability, dtype))  # CUDA 13 has no older PTX
    assert set(re.findall(r"(?:atom|red)\.global\.(\S+)", ptx)) == {instruction}


def test_the_code_for_old_gpus_adds_up(gpu, monkeypatch):
    monkeypatch.setattr(state_of(gpu).hardware.compiler, "target", CudaCompiler((5, 0)).target)
    totals = ht.zeros(8, device=gpu)
    tally[8000](totals, ht.full(8000, 0.5, device=gpu))
    assert totals.numpy().tolist() == [500] * 8


@needs_cuda_compiler
def test_the_shift_that_the_assembler_gets_wrong_is_avoided():
    shift = define("def shift(out, n):\n    out[ht.global_id()] = n << 31")
    text = ht.kernel(shift)[4].assembly(np.zeros(4, np.int64), 5, backend="cuda")
    assert "shf.l.wrap" in text
    assert not re.search(r"shl\.b64.*, 31;", text)


@needs_cuda_compiler
def test_the_newest_gpus_get_machine_code():
    assert CudaCompiler((12, 0)).cubin(tally_for((12, 0), "f4")).startswith(b"\x7fELF")


@needs_cuda_compiler
@pytest.mark.parametrize("capability", [(3, 5), (99, 0)])
def test_a_gpu_that_the_toolkit_does_not_know(capability):
    with pytest.raises(ht.DeviceError, match=r"capability {}\.{}.*pip install".format(*capability)):
        CudaCompiler(capability).cubin(tally_for(capability, "f4"))


@needs_cuda_compiler
def test_the_linker_gives_its_reason_and_padding_is_counted():
    launch, _ = three_local_arrays((4097, 4097, 4094))[32]._prepare((np.zeros(32, "f4"),))
    compiler = CudaCompiler((7, 5))
    program = LaunchPlan(launch, compiler).program
    assert program.local_bytes == 49184
    with pytest.raises(ht.DeviceError, match="too much shared data") as caught:
        compiler.cubin(program)
    assert "install" not in str(caught.value)


def test_local_arrays_that_fit_only_without_their_padding(other_device):
    quarter, out = other_device.local_memory // 16, np.zeros(32, np.float32)
    with other_device:
        with pytest.raises(ht.DeviceError, match="bytes of local memory"):
            three_local_arrays((quarter + 1, quarter + 1, 2 * quarter - 2))[32](out)
        three_local_arrays((33, 33, 34))[32](out)
    assert out.tolist() == list(range(186, -1, -6))


AFTER_THE_MAIN_THREAD = """
    import atexit, threading

    def later():
        threading.main_thread().join()
        work()

    atexit.register(work)
    {start}
"""
STARTS = [
    "",
    "threading.Thread(target=later).start()",
    "work(); threading.Thread(target=later).start()",
]


@pytest.mark.parametrize("start", STARTS)
def test_copying_threads_outlive_the_main_thread(tmp_path, start):
    work = """
    made = []

    def work():
        from hetero.backends.copy_threads import CopyThreads

        made[:] = made or [CopyThreads(2)]
        made[0].submit(lambda: print("copied")).result()
    """
    ended = python(script(tmp_path, work + AFTER_THE_MAIN_THREAD.format(start=start)))
    assert ended.stdout.split() == ["copied"] * (STARTS.index(start) + 1), ended.stderr


@pytest.mark.parametrize("start", STARTS)
def test_large_copies_after_the_main_thread(gpu, tmp_path, start):
    work = """
    def work():
        host = np.arange(2**22)
        print(np.array_equal(ht.array(host, device="cuda").numpy(), host))
    """
    ended = python(script(tmp_path, work + AFTER_THE_MAIN_THREAD.format(start=start)))
    assert ended.stdout.split() == ["True"] * (STARTS.index(start) + 1), ended.stderr


@pytest.mark.parametrize("theirs", ["none", "the primary one", "another"])
def test_the_current_context_stays_the_callers(gpu, theirs):
    from cuda.bindings import driver

    totals = []

    def in_a_new_thread():
        device = driver.cuDeviceGet(0)[1]
        if theirs == "the primary one":
            driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(device)[1])
        elif theirs == "another":
            parameters = [None] * (driver.CUDA_VERSION >= 13000)
            assert not driver.cuCtxCreate(*parameters, 0, device)[0]
        before = driver.cuCtxGetCurrent()[1]
        for step in steps():
            assert int(driver.cuCtxGetCurrent()[1]) == int(before), step
        if theirs == "another":
            driver.cuCtxDestroy(before)

    def steps():
        a, ones = ht.zeros(2**21, device=gpu), ht.array(np.ones(2**21), device=gpu)
        yield "allocating and copying"
        for _ in range(4):
            add[a.shape](a, a, ones)
            yield "a launch"
        with ht.capture() as graph:
            add[a.shape](a, a, ones)
        graph.run(times=3).wait()
        yield "a graph"
        interface = {"__cuda_array_interface__": a.__cuda_array_interface__}
        totals.append(float(ht.reduce(SimpleNamespace(**interface))))
        yield "another library's array"
        with pytest.raises(MemoryError):
            ht.empty(gpu.memory, np.uint8, gpu)
        yield "a failure"
        del a, ones, graph
        yield "freeing"

    with ThreadPoolExecutor(1) as thread:
        thread.submit(in_a_new_thread).result()
    assert totals == [7 * 2**21]


@ht.kernel
def deposit(grid, cells, x):
    i = ht.global_id()
    y, z = divmod(cells[i], 400)
    ht.atomic_add(grid, (y, z), x[i] * np.float32((1, 2, 3, 4)))
    ht.atomic_add(grid, (y, z, 1), 1)


@needs_cuda_compiler
@pytest.mark.parametrize(
    ("capability", "off", "is_merged"),
    [((9, 0), "", True), ((9, 0), "merge_atomics", False), ((8, 0), "", False)],
)
def test_newer_gpus_add_a_vector_in_one_atomic(capability, off, is_merged, monkeypatch):
    monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
    arguments = np.zeros((250, 400, 4), "f4"), np.zeros(10**6, int), np.ones(10**6, "f4")
    launch, _ = ht.kernel(deposit.__wrapped__)[10**6]._prepare(arguments)
    compiler = CudaCompiler(capability)
    program = LaunchPlan(launch, compiler).program
    assert ("red.add.v4.f32" in compiler.assembly(program)) == is_merged
    assert compiler.cubin(program)


@pytest.mark.parametrize("start", [0, 1, 2])
def test_vectors_add_up_at_any_alignment(start, gpu):
    cells = np.random.default_rng(0).integers(0, 10**5, 10**6)
    grid = ht.zeros(start + 4 * 10**5, "f4", gpu)[start:].reshape(-1, 400, 4)
    deposit[cells.shape](grid, cells, np.ones(len(cells), "f4"))
    assert np.array_equal(
        grid.numpy().reshape(-1, 4), np.outer(np.bincount(cells, None, 10**5), (1, 3, 3, 4))
    )


def test_a_root_that_a_test_guards_is_not_taken_in_advance():
    @ht.kernel
    def roots(out, x):
        value = x[ht.global_id()]
        out[ht.global_id()] = 0 if value < 0 else np.sqrt(value)

    arguments = np.ones((2, 9), "f4")
    assert "select_float32" not in roots[9].source(*arguments, backend="cuda")
    assert "select_float32" in roots[9].source(*arguments, backend="cpu")
