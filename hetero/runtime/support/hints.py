"""Error messages for attributes that users know from other libraries, but that hetero lacks."""

from collections.abc import Mapping

OF_PACKAGE = {
    **dict.fromkeys(("jit", "njit"), "Use @ht.kernel."),
    "func": "A helper is a plain function, with no decorator.",
    **dict.fromkeys(("grid", "tid", "get_global_id"), "Use ht.global_id()."),
    **dict.fromkeys(("to_device", "asarray"), "Use ht.array(data)."),
    **dict.fromkeys(("ones", "ones_like"), "Use ht.full(shape, 1, dtype)."),
    **dict.fromkeys(("empty_like", "zeros_like"), "Use ht.empty or ht.zeros(a.shape, a.dtype)."),
    **dict.fromkeys(("float32", "float64", "int32", "int64"), "Use NumPy's types."),
    "launch": "Write kernel[shape](...).",
    "torch": "Write `import hetero.torch` first.",
    "syncthreads": "Use ht.barrier().",
    "shared": "Use ht.local_array(shape, dtype).",
}
OF_ARRAY = {
    **dict.fromkeys(("get", "cpu", "copy_to_host"), "Use .numpy()."),
    "flat": "Use .ravel() or .reshape(-1).",
}
OF_KERNEL = {
    **{name: f"Write kernel[shape].{name}(...)." for name in ("explain", "source", "assembly")},
    **dict.fromkeys(("launch", "run", "forall"), "Write kernel[shape](...)."),
}
METHOD = (
    "A kernel is never bound to an object. Leave out `self`, make it a @staticmethod or a function "
    "of the module, and pass it what it needs, as in kernel[shape](self.values, self.scale)."
)


def missing(owner: str, name: str, hints: Mapping[str, str]) -> AttributeError:
    return AttributeError(f"{owner} has no attribute {name!r}. {hints.get(name, '')}".rstrip())


class _Hint:
    def __init__(self, error: AttributeError) -> None:
        self._message = str(error)

    def __get__(self, *owner: object) -> None:
        raise AttributeError(self._message)


def add_to(kind: type, owner: str, hints: Mapping[str, str]) -> None:
    """Give a class a descriptor for each missing name, which raises the hint.

    A `__getattr__` would be simpler, but would slow down every attribute look-up in a launch.
    """
    for name in hints:
        setattr(kind, name, _Hint(missing(owner, name, hints)))
