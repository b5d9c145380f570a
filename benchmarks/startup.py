"""How long a user waits: for one more kernel, for a long one, and for a new process."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import hetero
from benchmarks.timing import Row

_RUNS = 7

_HETERO = """
@ht.kernel
def {name}(out, a):
    i = ht.global_id()
    x = a[i]
{body}
    out[i] = x

def call_{name}(out, a):
    {name}[a.shape](out, a)
"""
_NUMBA = """
@numba.njit({options})
def call_{name}(out, a):
    for i in numba.prange(len(a)):
        x = a[i]
{body}
        out[i] = x
"""
_TIMED_CALL = """
def plain_{name}(x):
{body}
    return x

out, start = np.zeros(64), time.perf_counter()
call_{name}(out, np.arange(64.0))
print(time.perf_counter() - start)
assert np.allclose(out, [plain_{name}(x) for x in np.arange(64.0)])
"""


def _body(lines: int, seed: int, indent: int) -> str:
    """Arithmetic, conditional expressions and branches, different for each seed."""
    pattern = [
        "x = x * 0.5 + {0}",
        "x = x - 1.0 if x > {0} else x + 2.0",
        "if x < {0}:",
        "    x = abs(x - 3.0)",
        "x = min(x, 90.0) + 1.0 / {0}",
    ]
    return "\n".join(
        " " * indent + pattern[line % 5].format(seed + line % 17 + 1.25) for line in range(lines)
    )


def _program(library: str, lengths: list[int], options: str = "parallel=True") -> str:
    is_ours = library == "hetero"
    parts = [
        "import time",
        "import numpy as np",
        "import hetero as ht" if is_ours else "import numba",
    ]
    for seed, lines in enumerate(lengths):
        name, template = f"kernel_{seed}", _HETERO if is_ours else _NUMBA
        parts.append(
            template.format(
                name=name, options=options, body=_body(lines, seed, 4 if is_ours else 8)
            )
        )
        parts.append(_TIMED_CALL.format(name=name, body=_body(lines, seed, 4)))
    return "\n".join(parts)


def _run(path: Path) -> list[float]:
    caches = dict.fromkeys(("HETERO_CACHE_DIR", "NUMBA_CACHE_DIR"), str(path.parent / "cache"))
    output = subprocess.check_output([sys.executable, path], env=os.environ | caches, text=True)
    return list(map(float, output.split()))


def _first_calls(folder: Path, library: str, lines: int) -> float:
    """The median over kernels that are new, after one that loads the compiler."""
    path = folder / f"{library}_{lines}.py"
    path.write_text(_program(library, [2] + [lines] * _RUNS))
    return statistics.median(_run(path)[1:])


def _new_processes(folder: Path, lines: int) -> list[float]:
    """The time of a whole process whose kernel is in the disk cache, for hetero and for numba."""
    compileall.compile_dir(Path(hetero.__file__).parent, quiet=1)  # as pip has done for numba
    paths = [folder / f"cached_hetero_{lines}.py", folder / f"cached_numba_{lines}.py"]
    paths[0].write_text(_program("hetero", [lines]))
    paths[1].write_text(_program("numba", [lines], "cache=True"))
    times: list[list[float]] = [[], []]
    for _ in range(_RUNS + 1):
        for path, record in zip(paths, times, strict=True):
            start = time.perf_counter()
            _run(path)
            record.append(time.perf_counter() - start)
    return [statistics.median(record[1:]) for record in times]


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, theirs = (_first_calls(folder, library, 1) for library in ("hetero", "numba"))
        yield Row("first call of one more small kernel", ours, "numba parallel=True", theirs, 2)
        short, long = (_first_calls(folder, "hetero", lines) for lines in (50, 500))
        yield Row("first call of a 500-line kernel", long, "15 x that of 50 lines", 15 * short, 1)
        for lines, what in ((1, "result"), (500, "500-line kernel")):
            ours, theirs = _new_processes(folder, lines)
            title = f"new process, {what} from the disk cache"
            yield Row(title, ours, "numba cache=True", theirs, 3.5)
