import pytest

from tests.conformance import (  # noqa: F401
    arithmetic,
    arrays,
    control,
    everyday,
    functions,
    groups,
    indexing,
    unsigned,
    vectors,
)
from tests.conformance.harness import CASES
from tests.helpers import needs_cuda_compiler

every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)

BEYOND_LLVMPIPE = {
    "dissection": "its frexp and nextafter flush subnormals",
    "gammas": "its tgamma is outside OpenCL's bound",
}


@every_case
def test_matches_plain_python_whole_and_in_boxes(case, hetero_device, request):
    if "llvmpipe" in hetero_device.model and (why := BEYOND_LLVMPIPE.get(case.function.__name__)):
        request.applymarker(pytest.mark.xfail(reason=why, raises=AssertionError))
    if case := case.on(hetero_device):
        case.check()
        case.check_in_boxes(hetero_device)


@needs_cuda_compiler
@every_case
def test_compiles_to_ptx(case):
    ptx = case.kernel[case.shape].assembly(*case.arguments, backend="cuda")
    assert f".entry {case.function.__name__}_kernel" in ptx
    assert any(f"{each}.global" in ptx for each in ("st", "atom", "red"))
