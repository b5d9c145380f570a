"""Asks PyTorch about its tensors. It never imports PyTorch: whoever has a tensor has done that."""

import sys
from typing import Any


def torch_module() -> Any:
    return sys.modules.get("torch")


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_plain(tensor: Any) -> bool:
    """Whether a stub can read a tensor by its address. A subclass may give it any meaning."""
    torch = torch_module()
    is_usual = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu
    return is_usual and not (tensor.is_neg() or tensor.is_conj())


def without_grad(value: Any) -> Any:
    """Detach a tensor if autograd is not recording. Anything else stays as it is."""
    if is_tensor(value) and value.requires_grad and not torch_module().is_grad_enabled():
        return value.detach()
    return value


def note_write(value: object) -> None:
    """If it is a tensor, tell autograd, which may have saved its old values for a gradient."""
    if is_tensor(value):
        torch_module().autograd.graph.increment_version(value)
