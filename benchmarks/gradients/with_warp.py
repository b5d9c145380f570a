"""The gradient of diffusion in Warp, whose tape needs an array of its own for each step."""

import numpy as np

from benchmarks.timing import AbsentError, Contender, peer_module

wp = peer_module("warp")
wp.config.log_level = wp.LOG_WARNING  # its banner would break the table

Field = wp.array(dtype=float, ndim=2)


@wp.kernel
def diffuse(out: Field, u: Field, k: Field):
    i, j = wp.tid()
    if i > 0 and i < u.shape[0] - 1 and j > 0 and j < u.shape[1] - 1:
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + k[i, j] * (around - 4.0 * u[i, j])
    else:
        out[i, j] = u[i, j]


def contender(backend: str, start: np.ndarray, rates: np.ndarray, steps: int) -> Contender:
    if backend == "cuda" and not wp.is_cuda_available():
        raise AbsentError("this Warp finds no GPU")
    k = wp.array(rates, device=backend, requires_grad=True)
    states = [wp.array(start, device=backend, requires_grad=True) for _ in range(steps + 1)]
    seed = wp.empty_like(k, requires_grad=False)

    def run() -> None:
        k.grad.zero_()  # going back through a store clears the gradients of the states
        with wp.Tape() as tape:
            for before, after in zip(states, states[1:], strict=False):  # noqa: RUF007
                wp.launch(diffuse, start.shape, [after, before, k], device=backend)
        wp.copy(seed, states[-1])
        tape.backward(grads={states[-1]: seed})

    return Contender("Warp", run, k.grad.numpy, 2.0, wp.synchronize)
