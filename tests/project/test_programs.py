"""The benchmarks' programs give NumPy's results on every device."""

import pytest

import hetero as ht
from benchmarks.loops import peers, suite
from benchmarks.loops.program import TINY
from benchmarks.programs import with_hetero
from benchmarks.programs.problems import PROGRAMS, Problem


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_matches_numpy(name, hetero_device):
    problem = Problem(name, "tiny")
    contender = with_hetero.contender(problem, hetero_device)
    assert not problem.is_solved_by(contender.result())
    contender.run()
    assert problem.is_solved_by(contender.result())


@pytest.mark.parametrize("name", suite.PROGRAMS)
def test_plain_loop_matches_numpy(name, hetero_device):
    program = suite.PROGRAMS[name]
    if "float64" in name and not hetero_device.supports_float64:
        pytest.skip("the device has no float64")
    if program in suite.KINDS["applications"] and hetero_device.backend == "opencl":
        pytest.skip("the CPU and CUDA are enough for these, which take long to compile")
    shape, arguments = program.arguments(hetero_device, TINY)
    on_host = [each.to("cpu") if isinstance(each, ht.Array) else each for each in arguments]
    heat = suite.Heat(program, "cpu")
    heat.enter("NumPy", lambda: peers.contender("NumPy", "cpu", program, on_host))
    heat.enter("hetero", lambda: program.contender("standard", shape, arguments))
    assert heat.failures == []
    assert not peers.is_close(arguments[0].numpy(), heat.expected[0], program)
