"""Runs a program's formula in NumPy, PyTorch, JAX, CuPy or serial numba."""

import gc
import os
import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

import numpy as np

import hetero as ht
from benchmarks.loops.program import Program
from benchmarks.timing import AbsentError, Contender, peer_module

# The first peer of a backend gives the results that all others are checked against.
PEERS = {"cpu": ("NumPy", "PyTorch", "JAX", "numba"), "cuda": ("PyTorch", "JAX", "CuPy")}


@cache
def _torch(backend: str) -> ModuleType:
    torch = peer_module("torch")
    if backend == "cuda" and not torch.cuda.is_available():
        raise AbsentError("this PyTorch has no CUDA")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    warnings.filterwarnings("ignore", "Sparse invariant checks")
    return torch


@cache
def jax_on(backend: str) -> ModuleType:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = peer_module("jax")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32
    try:
        jax.devices(backend)
    except RuntimeError:
        raise AbsentError(f"this JAX has no {backend} device") from None
    return jax


class _WithoutOut:
    """`jax.numpy`, ignoring `out=`. JAX reuses the memory of a donated argument instead."""

    __name__ = "jax.numpy"

    def __getattr__(self, name: str) -> Callable:
        function = getattr(peer_module("jax.numpy"), name)

        def call(*arguments: object, out: object = None, **options: object) -> object:
            return function(*arguments, **options)

        return call


def _listed(results: object) -> list:
    return list(results) if isinstance(results, tuple | list) else [results]


def _shared(program: Program, arguments: list, convert: Callable) -> list:
    """The arguments as a peer's arrays. Those that it writes are copies."""
    return [
        convert(each.copy() if place < program.written else each)
        if isinstance(each, ht.Array)
        else each
        for place, each in enumerate(arguments)
    ]


def _eager(name: str, xp: ModuleType, wait: Callable, program: Program, arguments: list):
    formula = program.special.get(name, program.formula)
    own = _shared(program, arguments, xp.from_dlpack)
    compute, kept = partial(formula, xp, *own), [None]

    def repeat_steps() -> object:
        now, before = own[:2]
        for _ in range(program.steps):
            now, before = formula(xp, before, now, *own[2:]), now
        return [now, before][: program.results]

    def run() -> None:
        nonlocal compute
        kept[0] = compute()
        if callable(kept[0]):
            compute = kept[0]
            kept[0] = compute()

    if program.steps:
        compute = repeat_steps
    return Contender(name, run, lambda: _listed(kept[0]), wait=wait)


def _jitted(backend: str, program: Program, arguments: list) -> Contender:
    jax, xp = jax_on(backend), _WithoutOut()
    formula = program.special.get("JAX", program.formula)
    own = _shared(program, arguments, jax.numpy.from_dlpack)
    state = [[jax.numpy.copy(each) for each in own[: program.written]]]  # JAX may reuse these
    others = own[program.written :]
    numbers = [place for place, each in enumerate(others, 1) if isinstance(each, int | float)]

    @partial(jax.jit, donate_argnums=0, keep_unused=True, static_argnums=numbers)
    def compute(written: list, *others: object) -> list:
        if program.steps:
            return _steps_in_jax(jax, partial(formula, xp), program, written, others)
        results = _listed(formula(xp, *written, *others))
        return [new.astype(old.dtype) for new, old in zip(results, written, strict=True)]

    return Contender(
        "JAX",
        lambda: state.__setitem__(0, compute(state[0], *others)),
        lambda: state[0][: program.results],
        wait=lambda: jax.block_until_ready(state[0]),
    )


def _steps_in_jax(jax: ModuleType, step: Callable, program: Program, state: list, others: tuple):
    """Carries the previous array only if the formula reads it, since that costs JAX a copy."""
    now, before = state
    if program.results == 1:
        now = jax.lax.fori_loop(0, program.steps, lambda _, now: step(None, now, *others), now)
        return [now, before]
    return jax.lax.fori_loop(
        0, program.steps, lambda _, pair: [step(pair[1], pair[0], *others), pair[0]], state
    )


def _serial(program: Program, arguments: list) -> Contender:
    own = _shared(program, arguments, np.from_dlpack)
    run = partial(peer_module("numba").njit(program.special["numba"]), *own)
    return Contender("numba", run, lambda: own[: program.results])


def contender(name: str, backend: str, program: Program, arguments: list) -> Contender | None:
    """Reads `arguments` in place. `None` if the program has no formula for that peer."""
    if name == "numba":
        return _serial(program, arguments) if name in program.special else None
    if name == "JAX":
        return _jitted(backend, program, arguments)
    if name == "PyTorch":
        torch = _torch(backend)
        wait = torch.cuda.synchronize if backend == "cuda" else lambda: None
        return _eager(name, torch, wait, program, arguments)
    if name == "CuPy":
        cupy = peer_module("cupy")
        return _eager(name, cupy, cupy.cuda.Device().synchronize, program, arguments)
    return _eager(name, np, lambda: None, program, arguments)


def comparable(result: object, backend: str):
    """A copy of any library's array, as a tensor on CUDA and as a NumPy array elsewhere."""
    if backend != "cuda":
        return np.array(result)
    if isinstance(result, ht.Array):
        result = result.to("cuda")  # handing out the array itself would slow launches on it
    elif type(result).__module__.startswith("cupy"):
        result = result.copy()  # PyTorch cannot take negative strides
    return _torch(backend).from_dlpack(result).clone()


def free_memory() -> None:
    """Each library keeps the GPU memory that it has used, and together they would fill it."""
    gc.collect(1)
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


def is_close(actual, expected, program: Program) -> bool:
    if tuple(actual.shape) != tuple(expected.shape):
        return False
    if "float" in str(expected.dtype) or "complex" in str(expected.dtype):
        agree = abs(actual - expected) <= program.tolerance * abs(expected).max()
    else:
        agree = actual == expected
    return bool(agree.all()) or int((~agree).sum()) <= program.misses * len(agree.reshape(-1))
