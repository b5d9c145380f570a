import pytest

from hetero.compiler.scheduling.grid import GridLoopHeuristics
from hetero.compiler.target import GRID
from hetero.compiler.variant import Variant
from hetero.runtime.device.devices import state_of


@pytest.fixture
def grid_device(hetero_device):
    """A GPU, or a simulator of one."""
    if state_of(hetero_device).hardware.compiler.target.kind != GRID:
        pytest.skip("the device does not run a GPU's schedules")
    return hetero_device


@pytest.fixture
def force(monkeypatch):
    """Call it with a loop schedule, to give that to every launch, however small."""

    def set_schedule(loops):
        def improved(self, schedule, sizes):
            return schedule._replace(loops=loops, axis_order=(), folded_extents=())

        monkeypatch.setattr(Variant, "is_large", lambda self, sizes: True)
        monkeypatch.setattr(Variant, "pays", lambda *_: False)  # no loop is lifted
        monkeypatch.setattr(GridLoopHeuristics, "improved", improved)

    return set_schedule
