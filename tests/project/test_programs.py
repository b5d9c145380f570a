"""The benchmarks' programs give NumPy's results on every device."""

import pytest

from benchmarks.programs import with_hetero
from benchmarks.programs.problems import PROGRAMS, Problem


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_matches_numpy(name, hetero_device):
    problem = Problem(name, "tiny")
    contender = with_hetero.contender(problem, hetero_device)
    assert not problem.is_solved_by(contender.result())
    contender.run()
    assert problem.is_solved_by(contender.result())
