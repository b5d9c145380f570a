"""Makes functions of device arrays into PyTorch operations. Importing this imports PyTorch."""

from importlib.util import find_spec as _find_spec

if _find_spec("torch") is None:
    raise ModuleNotFoundError(
        'hetero.torch needs PyTorch. Run `pip install ".[torch]"` in hetero\'s folder.',
        name="torch",
    )

from hetero.torch.wrapping import wrap

__all__ = ["wrap"]
