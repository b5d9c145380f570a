"""What a gradient costs: beside the forward run, beside JAX and Warp, and with little memory."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import hetero as ht
from benchmarks.gradients.programs import Differentiated, diffused, diffusion, programs
from benchmarks.loops.peers import jax_on
from benchmarks.timing import AbsentError, Contender, Row, check, keeping, race

SIDE, STEPS, MANY_STEPS, STATES = 2048, 100, 10_000, 100
_NOTHING = np.empty(0)


def _check_slope(program: Differentiated, seed: np.ndarray, gradients: list[ht.Array]) -> None:
    """Compare each gradient with a central difference in its own direction."""
    for place, (value, gradient) in enumerate(zip(program.inputs, gradients, strict=True)):
        gradient = np.float64(gradient.numpy())
        way = np.clip(gradient / (np.sqrt((gradient**2).mean()) or 1), -2, 2) * 2e-4
        sides = [np.float32(value + sign * way) for sign in (1, -1)]
        above, below = (
            program.run(*map(ht.array, [*program.inputs[:place], e, *program.inputs[place + 1 :]]))
            for e in sides
        )
        change = ((np.float64(above.numpy()) - below.numpy()) * seed).sum()
        expected = (gradient * (np.float64(sides[0]) - sides[1])).sum()
        if not abs(change - expected) <= 0.1 * abs(expected) + 1e-6 * np.sqrt(seed.size):
            raise AssertionError(f"wrong gradient: {program.name}, input {place}")


def over_forward(program: Differentiated, device: ht.Device) -> Row:
    inputs = list(map(ht.array, program.inputs))
    weights = np.random.default_rng(0).normal(size=program.run(*inputs).shape).astype(np.float32)
    seed = ht.array(weights)

    def with_gradient() -> list[ht.Array]:
        with ht.tape() as tape:
            output = program.run(*inputs)
        return tape.gradient(output, inputs, seed)

    _check_slope(program, weights, with_gradient())
    pair = (
        Contender(name, run, lambda: _NOTHING, wait=device.synchronize)
        for name, run in [("", with_gradient), ("forward alone", lambda: program.run(*inputs))]
    )
    return next(race(f"{device} {program.name} and its gradient", _NOTHING, *pair, rounds=5))


def _ours(fields: list[np.ndarray], steps: int, memory: int | None = None) -> Contender:
    """The gradient of half the sum of squares, by the coefficients."""
    start, k = map(ht.array, fields)

    def run() -> ht.Array:
        with ht.tape(memory) as tape:
            loss = (diffused(start, k, steps) ** 2).sum() / 2
        return tape.gradient(loss, k)

    return keeping("hetero", run, ht.Array.numpy, wait=k.device.synchronize)


def _with_jax(backend: str, fields: list[np.ndarray]) -> Iterator[Contender]:
    """Two spellings, since either may be the faster."""
    jax = jax_on(backend)

    def bend(u):
        return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]

    steps = {
        "jax.grad, with .at[].add": lambda u, k: u.at[1:-1, 1:-1].add(k[1:-1, 1:-1] * bend(u)),
        "jax.grad, with pad": lambda u, k: u + k * jax.numpy.pad(bend(u), 1),
    }
    start, rates = (jax.device_put(each, jax.devices(backend)[0]) for each in fields)
    for name, step in steps.items():

        def loss(k, u, step=step):
            return (jax.lax.fori_loop(0, STEPS, lambda _, u: step(u, k), u) ** 2).sum() / 2

        gradient = jax.jit(jax.grad(loss))
        yield keeping(name, lambda g=gradient: g(rates, start).block_until_ready(), target=1.0)


def _with_warp(backend: str, fields: list[np.ndarray]) -> Iterator[Contender]:
    from benchmarks.gradients import with_warp

    yield with_warp.contender(backend, *fields, STEPS)


def shifted(contender: Contender) -> Contender:
    """The gradient's sums cancel, so its errors count relative to its largest elements."""
    return replace(contender, result=lambda: contender.result() + np.float32(30))


def against_peers(device: ht.Device) -> Iterator[Row | str]:
    fields, work = diffusion(SIDE, STEPS).inputs, f"{device} gradient of {STEPS} diffusion steps"
    ours = _ours(fields, STEPS)
    ours.run()
    for peers in (_with_jax, _with_warp):
        try:
            contenders = list(peers(device.backend, fields))
            yield from race(
                work, shifted(ours).result(), *map(shifted, (ours, *contenders)), rounds=3
            )
        except AbsentError as absent:
            yield f"{work}: a peer is not measured, because {absent}"


def with_little_memory(device: ht.Device) -> Iterator[Row]:
    """Checked on fewer steps, for which the same gradient without a limit fits in memory."""
    fields = diffusion(SIDE, STEPS).inputs
    state = fields[0].nbytes
    free, limited = _ours(fields, STEPS), _ours(fields, STEPS, 20 * state)
    for each in (free, limited):
        each.batch(2)
    check(limited.result(), free.result(), "the gradient with a limit on memory")
    usual = statistics.median(free.batch(1) for _ in range(5)) / STEPS
    seconds = _ours(fields, MANY_STEPS, STATES * state).batch(1) / MANY_STEPS
    work = f"{device} a step of {MANY_STEPS:,} in {STATES} states"
    yield Row(work, seconds, f"a step of {STEPS}", usual, 0.5)


def _run(device: ht.Device) -> Iterator[Row | str]:
    with device:
        rows = [over_forward(each, device) for each in programs(device.backend != "cpu")]
        yield from rows
        mean = statistics.geometric_mean(each.seconds / each.peer_seconds for each in rows)
        verdict = "met" if mean <= 4 else "MISSED"
        yield f"{device}: with its gradient a program takes {mean:.2f} times as long; 4x {verdict}"
        yield from against_peers(device)
        yield from with_little_memory(device)


def on_cpu() -> Iterator[Row | str]:
    return _run(ht.device("cpu"))


def on_cuda() -> Iterator[Row | str]:
    if not ht.devices("cuda"):
        raise AbsentError("there is no NVIDIA GPU")
    return _run(ht.device("cuda"))
