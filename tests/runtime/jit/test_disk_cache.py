"""The cache ahead of the compiler, tried in real processes. A stale hit would be a wrong answer."""

import enum
import json
import shutil

import numpy as np
import pytest

import hetero as ht
from tests.helpers import ROOT, needs_cuda_compiler, python, script

# Each line of output has a case's name, its result, and whether the front end ran for it.
HARNESS = """
    import json, sys, warnings
    from hetero.runtime.jit.sources import PythonFunction

    built, build = [], PythonFunction.build
    PythonFunction.build = lambda *given: built.append(1) or build(*given)

    def case(name, kernel, *arguments):
        built.clear()
        out = np.zeros(1, np.float32)
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                kernel[1](out, *arguments)
            result = [repr(out[0].item()), *(str(each.message) for each in caught)]
        except (IndexError, ht.CompileError) as error:
            result = [str(error)]
        print(json.dumps([name, result, bool(built)]))
"""

# The text is the same in every run. Only the values differ, as the environment's N says.
VALUES = """
    import builtins, math, os, types
    from collections import namedtuple

    N = int(os.environ["N"])
    settings = types.ModuleType("settings")
    settings.inner = types.ModuleType("inner")
    settings.inner.scale = math.extra = builtins.EVERYWHERE = N
    ZERO, KIND, TYPE = [0.0, -0.0][N], [100, np.uint8(100)][N], [np.float32, np.int8][N]
    POINT = namedtuple("Point", ["x y", "y x"][N])(1, 2)
    NESTED, FUNCTION = (1, (2, N)), [math.floor, math.ceil][N]
    if N:
        abs = lambda x: 7

    def one(): return 1
    def two(): return 2
    def read_global(): return N
    def default(x=N): return x
    def keyword(*, x=N): return x
    def reloaded(): return 1
    def closure(n): return lambda: n
    def pick(f, g): return f() + 10 * g()

    reloaded.__code__ = [one, two][N].__code__
    HELPER, first = [one, two][N], closure(N)
    second = [first, closure(5)][N]

    def run(name, function, *arguments, **options):
        @ht.kernel(**options)
        def kernel(out, *rest):
            out[0] = function(*rest)
        case(name, kernel, *arguments)

    run("global", read_global)
    run("sign of zero", lambda: ZERO)
    run("type of a constant", lambda x: KIND + x, np.int8(100))
    run("type", lambda: TYPE(2.5))
    run("fields", lambda: POINT.x)
    run("nested tuple", lambda: NESTED[1][1])
    run("builtin function", lambda: FUNCTION(1.5))
    run("shadowed builtin", lambda: abs(-1))
    run("added builtin", lambda: EVERYWHERE)
    run("module", lambda: settings.inner.scale)
    run("library module", lambda: math.extra)
    run("routine", lambda: math.prod((N, 2)))
    run("helper", lambda: HELPER())
    run("code", lambda: reloaded())
    run("default", lambda: default())
    run("keyword default", lambda: keyword())
    run("closure", closure(N))
    run("two closures", lambda: pick(first, second))
    run("function argument", lambda f: f(), [one, two][N])
    run("closure argument", lambda f: f(), closure(N))
    run("dtype argument", lambda t: t(2.5), TYPE)
    run("argument type", lambda x: x + x, [100, np.int8(100)][N])
    run("length of a row", lambda a: a[0].sum(), np.ones((1, 2 + N), np.float32))
    run("checked", lambda a, i: a[i], np.arange(4.0)[:2], 2, checked=not N)
    run("group", lambda: ht.group_size(), group=1 + N)
"""

# Each part is something that a warm start has to do without the front end and the passes.
EVERYTHING = """
    import sys
    from tests.runtime.jit.test_ir_kernels import combine, from_ir

    @ht.kernel
    def blur(out, image):
        y, x = ht.global_id()
        total = np.float32(0)
        for channel in range(image.shape[2]):
            total += image[y, x, channel]
        out[y, x] = total + ht.random.uniform(1, x) * 0

    @ht.kernel
    def gather(out, places):
        i = ht.global_id()
        print("item", i)
        out[places[i]] = 1

    @ht.kernel
    def racy(out):
        out[ht.global_id() // 2] += 1

    out = np.zeros((256, 128), np.float32, order="F")
    blur[out.shape](out, np.ones((256, 128, 3), np.float32))
    print(out.sum(), ht.reduce(ht.full(1000, 2, np.int32)).numpy())
    numbers = np.arange(4, dtype=np.int32)
    from_ir(combine, "multiply")[4](numbers, numbers, 0, np.int32(3))
    print(numbers)
    for launch in (lambda: gather[1](numbers, np.array([9])), lambda: racy[4](numbers)):
        try:
            launch()
        except (IndexError, ht.CompileError) as error:
            print(error)
    print(any(each.endswith(("frontend.translate", "passes.manager")) for each in sys.modules))
"""

SMALL = """
    import helpers

    @ht.kernel
    def fill(out, place):
        out[place] = helpers.value()  # first words

    case("fill", fill, 0)
    case("failure", fill, 3)
"""


@pytest.fixture
def run(tmp_path):
    """Runs a script on the CPU. Gives its results, and the names of the cases that it compiled."""
    (tmp_path / "helpers.py").write_text("def value():\n    return 1\n")

    def run(text, **environment):
        environment = {"HETERO_CACHE_DIR": tmp_path / "cache", "HETERO_DEVICE": "cpu"} | environment
        output = python("-B", script(tmp_path, HARNESS + text), **environment).stdout
        rows = list(map(json.loads, output.splitlines()))
        return {row[0]: row[1] for row in rows}, {row[0] for row in rows if row[2]}

    return run


def test_every_value_that_was_compiled_in_is_compared(run):
    first, compiled = run(VALUES, N=0)
    assert compiled == first.keys()
    second, compiled = run(VALUES, N=1)
    assert compiled == second.keys()
    assert [name for name in first if first[name] == second[name]] == []
    assert run(VALUES, N=0) == (first, set())
    assert run(VALUES, N=1) == (second, set())


def test_an_edit_of_the_source_is_a_miss(run, tmp_path):
    before, _ = run(SMALL)
    assert run(SMALL) == (before, set())
    (tmp_path / "helpers.py").write_text("def value():\n    return 2\n")
    assert run(SMALL)[0] == before | {"fill": ["2.0"]}
    line = int(before["failure"][0].split(", line ")[1].split()[0])
    assert f", line {line + 2}\n" in run("\n\n" + SMALL)[0]["failure"][0]
    assert "# other words" in run(SMALL.replace("first", "other"))[0]["failure"][0]


def test_settings_and_versions_are_part_of_the_key(run, tmp_path):
    results, compiled = run(SMALL)
    assert run(SMALL, HETERO_DISABLE_PASSES="if_convert") == (results, compiled)
    assert run(SMALL, HETERO_DUMP_IR=1) == (results, compiled)
    copy = shutil.copytree(ROOT / "hetero", tmp_path / "hetero")  # the script finds this one first
    assert run(SMALL) == (results, set())
    with (copy / "compiler" / "variant.py").open("a") as file:
        file.write("# a new version\n")
    assert run(SMALL) == (results, compiled)


def test_a_damaged_entry_is_only_a_miss(run, tmp_path):
    results, compiled = run(SMALL)
    entries = sorted((tmp_path / "cache" / "kernels").iterdir())
    pickles = [each for each in entries if b"hetero." in each.read_bytes()]
    assert len(pickles) >= 3  # the recipes, the specialisation and its programs
    for entry in pickles:
        entry.write_bytes(entry.read_bytes()[:-1] + b"?")
        assert run(SMALL)[0] == results
    (tmp_path / "cache" / "kernels").chmod(0o777)  # others could have put code there
    assert run(SMALL) == (results, compiled)


def test_warnings_are_given_again_and_strange_values_are_not_cached(run):
    text = """
    class Marker(float): ...

    ODD = Marker(2)

    @ht.kernel
    def marked(out, marker):
        out[0] = marker()

    @ht.kernel
    def lossy(out, x):
        total = 0
        total += x
        out[0] = total

    case("marked", marked, lambda: ODD)
    case("lossy", lossy, np.uint8(3))
    """
    results, _ = run(text)
    assert len(results["lossy"]) == 2
    assert run(text) == (results, {"marked"})


def test_a_warm_start_imports_neither_the_front_end_nor_the_passes(tmp_path, hetero_device):
    path = script(tmp_path, EVERYTHING)
    environment = {"HETERO_CACHE_DIR": tmp_path / "cache", "HETERO_DEVICE": hetero_device}
    cold, warm = (python(path, **environment).stdout for _ in range(2))
    assert "98304.0 2000\n[0 3 6 9]\n" in cold
    assert "index 9 is out of bounds" in cold
    assert "updates would be lost" in cold
    assert warm == cold.removesuffix("True\n") + "False\n"


@needs_cuda_compiler
def test_a_cached_program_can_still_be_compiled_for_cuda(tmp_path):
    text = """
    import sys
    from tests.helpers import gather

    arguments = np.zeros(4), np.zeros(4), np.zeros(4, int)
    print(getattr(gather[4], sys.argv[1])(*arguments, backend="cuda"))
    print("hetero.compiler.passes.manager" in sys.modules)
    """
    path, cache = script(tmp_path, text), tmp_path / "cache"
    assert python(path, "source", HETERO_CACHE_DIR=cache).stdout.endswith("True\n")
    output = python(path, "assembly", HETERO_CACHE_DIR=cache).stdout
    assert ".entry" in output
    assert output.endswith("False\n")


def test_a_fused_kernel_is_cached(tmp_path):
    text = """
    import sys
    from hetero.graphs import fusing
    from tests.helpers import add
    from tests.runtime.jit.test_ir_kernels import combine, from_ir

    if sys.argv[2] == "warm":
        fusing._FusedSource.build = None
    a, out = ht.array(np.arange(3), device="cpu"), ht.zeros(3, int, device="cpu")
    with ht.capture() as graph:
        from_ir(combine, sys.argv[1])[3](out, a, 0, 5)
        add[3](out, out, a)
    graph.run().wait()
    print(graph.launches, out.numpy())
    """
    path, cache = script(tmp_path, text), tmp_path / "cache"
    assert python(path, "add", "cold", HETERO_CACHE_DIR=cache).stdout == "1 [5 7 9]\n"
    assert python(path, "multiply", "cold", HETERO_CACHE_DIR=cache).stdout == "1 [ 0  6 12]\n"
    assert python(path, "add", "warm", HETERO_CACHE_DIR=cache).stdout == "1 [5 7 9]\n"


def test_a_kernel_that_reads_an_enum_is_not_stored_with_it(capsys):
    class Tag(enum.StrEnum):
        LABEL = "label"

    label = Tag.LABEL

    @ht.kernel
    def show(a):
        print(label, a[ht.global_id()])

    with ht.device("cpu"):
        show[1](np.array([7]))
    assert capsys.readouterr().out == "label 7\n"
