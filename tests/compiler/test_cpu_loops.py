"""A CPU's schedules for loops are chosen where they should be, and change no result."""

import numpy as np
import pytest

import hetero as ht
from hetero.compiler.schedule import Schedule
from hetero.compiler.scheduling.launches import LaunchHeuristics
from hetero.compiler.scheduling.thread_schedules import Blocking, RoundsInLanes, Transposing
from hetero.compiler.variant import Variant
from tests import oracle
from tests.compiler.grid import programs
from tests.helpers import define, python, script

ROW, COLUMN = "a[i, p]", "b[p, i]"
PRODUCT = "t = 0.0\nfor p in range(n): t += a[i, p] * b[p, j]\nout[i, j] = t"
SEARCH = """best, label = math.inf, 0
for k in range(b.shape[1]):
    d = 0.0
    for p in range(a.shape[1]): d += (a[i, p] - b[p, k]) ** 2
    if d < best: best, label = d, k
out[i, 0] = label"""
SUM = "t = 0.0\nfor p in range(n): t += {0}\nout[i, 0] = t"
ARGMAX = """best, place = np.float32(-1), -1
for p in range(n):
    if {0} > best: best, place = {0}, p
out[i, 0], out[i, 1] = best, place"""
NORMALISE = """mean = top = np.float32(0)
for p in range(n): mean += {0}
for p in range(1, n): top = max(top, {0} - mean)
for p in range(n): out[i, p] = ({0} - mean) * top"""
RUNNING = "t = 0.0\nfor p in range(n - 1, -1, -1):\n    t += {0}\n    out[i, p] += t"
COUNT = "c = 3\nfor p in range(2, n):\n    if {0} > 4: c += 1\nout[i, 0] += c"


@pytest.fixture(autouse=True)
def on_the_cpu():
    with ht.device("cpu"):
        yield


def function_of(body):
    ids = "i, j" if "j]" in body or "[j" in body else "i"
    lines = [f"{ids} = ht.global_id()", *body.splitlines()]
    return define("def example(out, a, b, n):\n    " + "\n    ".join(lines)), len(ids) > 1


def arguments_of(rows, columns, rounds, *, order="C", dtype=np.float32, has_nan=False):
    """Small whole numbers, whose sums are exact in any order."""
    generator, width = (
        np.random.default_rng(rows * rounds),
        max(rows, columns, min(rounds, 600)) + 2,
    )
    shapes = (rows, width), (rows, max(rounds, 2)), (max(min(rounds, 600), columns), width)
    arrays = [generator.integers(0, 9, each).astype(dtype, order=order) for each in shapes]
    for each in arrays[1:] if has_nan else ():
        each[generator.random(each.shape) < 0.02] = np.nan
    return (*arrays, rounds)


def schedule_of(launch, arguments):
    return next(each for each in launch.explain(*arguments).notes if each.startswith("schedule"))


CHOICES = [
    ("block_loops", PRODUCT, (70, 90, 300), "register tiles"),
    ("block_loops", SEARCH, (100, 1, 40), "packed operands"),
    ("block_loops", SUM.format(COLUMN), (300, 1, 300), "strips"),
    ("block_loops", NORMALISE.format(ROW), (300, 1, 600), "transposes in registers, or else"),
    ("vectorise_loops", ARGMAX.format(ROW), (300, 1, 300), "rounds of a loop in SIMD lanes"),
    ("split_loops", COUNT.format(ROW), (1, 1, 2**19), "threads share the loop"),
    ("transpose_blocks", "out[i, j] = a[j, i] + 1", (300, 300, 300), "transpose what they read"),
]


@pytest.mark.parametrize(("name", "body", "sizes", "words"), CHOICES, ids=[e[3] for e in CHOICES])
def test_it_fires_and_keeps_every_bit(name, body, sizes, words, monkeypatch):
    (function, is_2d), outcomes = function_of(body), []
    for off in ("", name):
        monkeypatch.setenv("HETERO_DISABLE_PASSES", off)
        launch = ht.kernel(function)[sizes[: 1 + is_2d]]
        out, a, b, n = arguments_of(*sizes)
        arguments = (out, a / 7 * 9, b / 3, n)
        assert (words in schedule_of(launch, arguments)) == (not off)
        launch(*arguments)
        outcomes.append(out)
    assert np.array_equal(*outcomes)


TILES = Blocking(4, 2, 16, 8, rows=3, height=9, packs=True)
STRIPS, ROWS, ALONG = Blocking(4, 2, 16, 8), Blocking(4, 1, 4, 16), RoundsInLanes(4, 2)
FORCED = {
    "product": (PRODUCT, TILES, {}),
    "product in Fortran order": (PRODUCT, TILES, {"order": "F"}),
    "product in parts": (PRODUCT, TILES._replace(parts=4), {"dtype": np.float64}),
    "computed operands": (
        "t, seen = out[i, j], False\nfor p in range(1, n, 2):\n"
        "    t = min(t, abs(a[i, p] - 3) * 2 + (b[p, j] > 2))\n"
        "    if a[i, p] > 7: seen = seen or b[p, j] == 0\nout[i, j] = t + seen",
        TILES,
        {"dtype": np.int32},
    ),
    "nested loops": (
        "t = 0.0\nfor p in range(n - 1):\n"
        "    for q in range(p, p + 2): t += a[i, q] * b[q, j + 1]\n"
        "for p in range(n): t -= a[i, p]\nout[i, j] += t",
        TILES._replace(packs=False),
        {},
    ),
    "search": (SEARCH, Blocking(4, 2, 8, 256, packs=True), {"has_nan": True}),
    "strips of three loops": (NORMALISE.format(COLUMN), STRIPS, {}),
    "strips that update": (RUNNING.format(COLUMN), STRIPS, {"order": "F"}),
    "strips in parts": (ARGMAX.format(COLUMN), STRIPS._replace(parts=4), {"has_nan": True}),
    "rows of three loops": (NORMALISE.format(ROW), ROWS._replace(along=ALONG), {"has_nan": True}),
    "rows that update": (RUNNING.format(ROW), ROWS, {}),
    "rows of bytes": (ARGMAX.format(ROW), ROWS, {"dtype": np.int8}),
    "argmax in lanes": (ARGMAX.format(ROW), ALONG, {"has_nan": True}),
    "argmax in streams": (ARGMAX.format(ROW), ALONG._replace(has_streams=True), {"has_nan": True}),
    "count in streams": (COUNT.format(ROW), RoundsInLanes(4, 4, 4, has_streams=True), {}),
    "count in lanes and parts": (COUNT.format(ROW), ALONG._replace(parts=4), {}),
    "a maximum that drops NaN": (
        "t = a[i, 0]\nfor p in range(i % 5, n): t = max(a[i, p], t)\nout[i, 0] = t",
        ALONG,
        {"has_nan": True},
    ),
    "a flag that stays set": (
        "found = False\nfor p in range(n): found = found or a[i, p] > 7\nout[i, 0] = found",
        ROWS._replace(along=ALONG),
        {},
    ),
    "transpose": ("out[i, j] += b[j, i] * b[0, j]", Transposing(4, 4, 8, 8), {}),
}
SIZES = [(4, 4, 0), (5, 7, 1), (9, 17, 7), (19, 9, 17), (17, 35, 9), (11, 5, 150), (33, 16, 24)]


def force(monkeypatch, loops):
    monkeypatch.setattr(Variant, "is_large", lambda *_: True)
    monkeypatch.setattr(LaunchHeuristics, "schedule", lambda *_: Schedule(loops=loops))


@pytest.mark.parametrize("name", FORCED)
def test_tiny_blocks_agree_with_plain_python_at_awkward_sizes(name, monkeypatch):
    body, loops, options = FORCED[name]
    force(monkeypatch, loops)
    function, is_2d = function_of(body)
    kernel = ht.kernel(precision="fast" if getattr(loops, "parts", 1) > 1 else "standard")(function)
    for sizes in SIZES:
        shape = sizes[: 1 + is_2d]
        arguments, expected = (arguments_of(*sizes, **options) for _ in range(2))
        oracle.run(function, shape, *expected)
        kernel[shape](*arguments)
        np.testing.assert_array_equal(arguments[0], expected[0], err_msg=str(sizes))
    assert str(loops) in schedule_of(kernel[shape], arguments)


@pytest.mark.parametrize("loops", [STRIPS, ROWS, ALONG], ids=str)
@pytest.mark.parametrize("term", ["b[int(a[i, 0]), i] + a[i, p]", "b[int(a[i, p]), i]"])
def test_errors_stay_exact(loops, term, monkeypatch):
    force(monkeypatch, loops)
    function, _ = function_of(f"t = 0\nfor p in range(n): t += int({term})\nout[i, 0] = t")
    launch, arguments, expected = ht.kernel(function)[13], *(arguments_of(13, 1, 21) for _ in "ab")
    oracle.run(function, (13,), *expected)
    launch(*arguments)
    assert np.array_equal(arguments[0], expected[0])
    arguments[1][12, 0] = 2**30
    with pytest.raises(IndexError, match=str(2**30)):
        launch(*arguments)


@pytest.mark.parametrize(
    ("guard", "is_blocked"),
    [
        ("if j >= b.shape[1] - 3 or i >= len(out): return", True),
        ("if j >= b.shape[1] or i >= min(len(out), n - 3): return", True),
        ("if not (i < len(out) and j < b.shape[1]): return", True),
        ("if i >= len(out) or j >= b.shape[1] or j > i: return", False),
    ],
)
def test_a_launch_that_a_guard_cuts_down(guard, is_blocked):
    function = function_of(f"{guard}\n{PRODUCT}")[0]
    kernel = ht.kernel(function)
    for rows in (33, 7):
        arguments, expected = (arguments_of(rows, 35, 20) for _ in range(2))
        oracle.run(function, (80, 64), *expected)
        kernel[80, 64](*arguments)
        assert np.array_equal(arguments[0], expected[0])
    assert ("register tiles" in schedule_of(kernel[80, 64], arguments)) == is_blocked


@programs.seeds(24)
def test_random_searches_in_lanes(seed, monkeypatch):
    case = programs.searches(programs.Maker(seed), 300)._replace(loops=ALONG)
    case.check(lambda loops: force(monkeypatch, loops))


def test_a_search_reports_only_the_errors_before_its_end():
    body = "for p in range(n):\n    if b[0, int(a[i, p])] > 8: break\nout[i, 0] = p"
    launch = ht.kernel(function_of("p = 0\n" + body)[0])[300]
    out, a, b, n = arguments = arguments_of(300, 1, 500)
    b[0, 20], a[:, 400], a[:, 401:] = 9, 20, 10**6
    launch(*arguments)
    assert (out[:, 0] == 400).all()
    a[7, 399] = 10**5
    with pytest.raises(IndexError, match="index 100000 "):
        launch(out, a, b, n)


def test_a_guarded_transpose():
    launch = ht.kernel(function_of("if i < n - 3 and j < n - 5: out[i, j] = a[j, i]")[0])[320, 320]
    out, a, b, _ = arguments_of(300, 300, 300)
    for n in (2, 6, 40, 300):
        expected = out.copy()
        expected[: max(n - 3, 0), : max(n - 5, 0)] = a.T[: max(n - 3, 0), : max(n - 5, 0)]
        launch(out, a, b, n)
        assert np.array_equal(out, expected)
    assert "transpose what they read" in schedule_of(launch, (out, a, b, n))


def test_flat_ids_are_blocked_if_they_make_whole_rows():
    @ht.kernel
    def product(out, a, b, n):
        i, j = divmod(ht.global_id(), n)
        for p in range(n):
            out[i * n + j] += a[i * n + p] * b[p * n + j]

    @ht.kernel
    def transpose(out, a, b, n):
        k = ht.global_id()
        out[k] = a[k % n * n + k // n]

    for kernel, right in (product, np.matmul), (transpose, lambda a, b: a.T):
        for n, missing in (300, 0), (300, 300), (300, 7), (299, 0):
            a, b = np.random.default_rng(0).integers(0, 9, (2, n, n)).astype(np.float32)
            launch, out = kernel[n * n - missing], np.zeros(n * n, np.float32)
            launch(*(arguments := (out, a.ravel(), b.ravel(), n)))
            assert np.array_equal(out, right(a, b).ravel() * (np.arange(n * n) < n * n - missing))
        assert "blocks of" in schedule_of(launch, arguments)


def test_a_block_is_not_used_again_for_a_launch_that_is_too_narrow():
    kernel, arguments = ht.kernel(function_of(PRODUCT)[0]), arguments_of(70, 90, 300)
    out, a, b, _ = arguments
    for columns in (90, 89, 88, 87, 86, 85, 17, 16, 15, 3, 1):
        out[:] = -1
        kernel[70, columns](*arguments)
        assert (
            np.array_equal(out[:, :columns], a @ b[:, :columns]) and (out[:, columns:] == -1).all()
        )


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (PRODUCT.replace("range(n)", "range(j)"), "its length differs between work-items"),
        (PRODUCT.replace("t += ", "ht.atomic_max(out, (0, 0), t); t += "), "it has an atomic"),
        (f"if j > i: return\n{PRODUCT}", "it is inside a branch"),
    ],
)
def test_explain_says_what_prevents_blocking(body, words):
    launch = ht.kernel(function_of(body)[0])[200, 200]
    assert f"not blocked for the cache, because {words}" in str(
        launch.explain(*arguments_of(*[200] * 3))
    )


def test_ctrl_c_ends_a_blocked_launch(tmp_path):
    text = """
import os, signal, threading
import numpy as np, hetero as ht

@ht.kernel
def product(out, a, b):
    i, j = ht.global_id()
    for p in range(a.shape[1]):
        out[i, j] += a[i, p] * b[p, j]

for n, rounds in (2**14, 2**19), (600, 2**40):
    out, a = np.zeros((n, n), np.float32), np.broadcast_to(np.float32(1), (n, rounds))
    b = np.broadcast_to(np.ones(n, np.float32), (rounds, n))
    assert "register tiles" in str(product[n, n].explain(out, a, b))
    threading.Timer(2, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        product[n, n](out, a, b)
    except KeyboardInterrupt:
        print("stopped")
"""
    stopped = python(script(tmp_path, text), HETERO_DEVICE="cpu").stdout.split()
    assert stopped == ["stopped"] * 2
