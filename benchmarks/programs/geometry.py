"""The groups that the GPU peers are launched in. As in CUDA, the fastest axis comes first."""

from benchmarks.programs.problems import PARTIAL_SUMS, Problem

GROUP_SIZE = 256
_GROUPS = {1: (GROUP_SIZE,), 2: (64, 4), 3: (64, 2, 2)}
# Where work-items are long, smaller groups spread them more evenly over the multiprocessors.
_OWN_GROUPS = {"nbody": (128,), "softmax": (128,), "mandelbrot": (16, 8)}


def counts_and_group(problem: Problem) -> tuple[tuple[int, ...], tuple[int, ...]]:
    group = _OWN_GROUPS.get(problem.name, _GROUPS[len(problem.shape)])
    if problem.name == "dot":  # a fixed number of groups strides over the arrays
        return (PARTIAL_SUMS,), group
    sides = zip(reversed(problem.shape), group, strict=True)
    return tuple(-(-length // side) for length, side in sides), group
