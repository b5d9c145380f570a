import pytest


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """Where the tensors are."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        if not pytest.importorskip("torch").cuda.is_available():
            pytest.skip("this PyTorch has no CUDA")
    return request.param
