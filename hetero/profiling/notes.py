"""Finds the costs in a profile that a program's text does not show."""

from collections.abc import Iterator

from hetero.profiling import speeds
from hetero.profiling.ledger import COMPILE, COPY, MOST_SPANS, Topic
from hetero.profiling.profiler import Profiler
from hetero.runtime.device.devices import state_of
from hetero.runtime.support.display import duration, size

_OFTEN = 3
_WEAK_FLOAT64 = 6  # a GPU that is made for float64 takes 2 or 3 times as long, and others 16 to 64
_ARGUMENT_UPLOAD = "upload of `"


def notes_on(profiler: Profiler) -> Iterator[str]:
    yield from _arguments_uploaded(profiler)
    yield from _repeated_uploads(profiler)
    yield from _repeated_compiles(profiler)
    yield from _weak_float64(profiler)
    if (spans := profiler.ledger.spans) > MOST_SPANS:
        yield f"The timeline has only {MOST_SPANS:,} of {spans:,} events. The tables count all."


def _arguments_uploaded(profiler: Profiler) -> Iterator[str]:
    for (category, name, device), account in list(profiler.ledger.accounts.items()):
        if category == COPY and name.startswith(_ARGUMENT_UPLOAD) and account.calls >= _OFTEN:
            yield (
                f"{name.removeprefix('upload of ')} is a NumPy array, so it was uploaded to "
                f"{device} {account.calls} times: {size(account.nbytes)} in "
                f"{duration(account.seconds)}. Keep it on the device with ht.array."
            )


def _repeated_uploads(profiler: Profiler) -> Iterator[str]:
    for (device, _, nbytes), count in profiler.uploads.most_common(3):
        if count >= _OFTEN:
            yield (
                f"A NumPy array of {size(nbytes)} was uploaded to {device} {count} times from the "
                "same address. If it does not change, keep it on the device with ht.array."
            )


def _repeated_compiles(profiler: Profiler) -> Iterator[str]:
    for (name, device), count in profiler.builds.most_common():
        if count >= _OFTEN:
            seconds = profiler.ledger.account(Topic(COMPILE, name, "")).seconds
            yield (
                f"`{name}` was compiled {count} times for {device}, in {duration(seconds)}. Define "
                "it once, keep its arguments' types and strides the same, and pass values that "
                "change as arguments."
            )


def _weak_float64(profiler: Profiler) -> Iterator[str]:
    for name, device in list(profiler.devices.items()):
        kernels = sorted(f"`{each.name}`" for each in profiler.in_float64 if each.device == name)
        if kernels and state_of(device).properties.is_gpu:
            slowdown = speeds.float64_slowdown(device) or 0
            if slowdown >= _WEAK_FLOAT64:
                yield (
                    f"{name} computes {slowdown:.0f} times as slowly in float64 as in float32, and "
                    f"float64 is used by {', '.join(kernels)}. Use float32 if it is exact enough."
                )
