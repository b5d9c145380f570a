"""What the modules of `hetero.numpy` have in common."""

from types import FunctionType, ModuleType

from hetero.compiler.composites import STAND_INS


def publish(module: ModuleType, original: ModuleType) -> None:
    """Give a module's functions docstrings, and let kernels take each for NumPy's own."""
    STAND_INS[id(module)] = original
    for name in module.__all__:
        value, theirs = getattr(module, name), getattr(original, name, None)
        if isinstance(value, FunctionType) and not value.__doc__:
            value.__doc__ = f"Like `{original.__name__}.{name}`, on device arrays."
        if theirs is not None and theirs is not value:
            STAND_INS.setdefault(id(value), theirs)


def missing(module: str, original: ModuleType, name: str) -> AttributeError:
    if name.startswith("_") or name not in dir(original):
        return AttributeError(f"module {module!r} has no attribute {name!r}")
    return AttributeError(
        f"{module} has no {name!r}, and runs nothing on the host by itself. Use "
        f"{original.__name__}.{name} there: .numpy() copies an array to the host, and asarray back."
    )
