"""Finds the sizes of the host's caches."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hetero.backends.cores import usable_cores

_CPUS = Path("/sys/devices/system/cpu")
# Where the system does not say, these are for each core. The second errs on the large side.
_USUAL_OWN, _USUAL_LAST = 2**20, 2**24


class CacheSizes(NamedTuple):
    own: int  # bytes in the second-level cache, for each core
    last: int  # bytes in the last-level caches of all the usable cores together


def cache_sizes() -> CacheSizes:
    cores, levels = usable_cores(), _levels()
    if 2 not in levels:
        return CacheSizes(_USUAL_OWN, _USUAL_LAST * cores)
    (own, own_sharers), (last, last_sharers) = levels[2], levels[max(levels)]
    return CacheSizes(own // own_sharers, max(last, last * cores // last_sharers))


@cache
def _levels() -> dict[int, tuple[int, int]]:
    """The size of the first core's cache at each level, and how many cores share it."""
    found = {}
    for folder in _CPUS.glob("cpu0/cache/index*"):
        with suppress(OSError, ValueError):
            level, size, sharers = (
                (folder / name).read_text().strip() for name in ("level", "size", "shared_cpu_map")
            )
            count = int(sharers.replace(",", ""), 16).bit_count()
            found[int(level)] = 1024 * int(size.removesuffix("K")), max(count, 1)
    return found
