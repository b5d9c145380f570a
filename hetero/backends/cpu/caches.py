"""Decides from the processor how large a result must be for its stores to bypass the cache."""

import contextlib
from pathlib import Path

from llvmlite import binding

from hetero.backends.cores import usable_cores

# The limit stays in this range. A very large cache is mostly shared with other programs.
_LEAST, _MOST = 2**23, 2**25
# One core of these servers writes more slowly past the cache than through it. That only pays once
# enough cores are at work to keep the memory busy.
_SLOW_PAST_CACHE = ("skylake-avx512", "cascadelake", "cooperlake")
_CORES_TO_FILL_MEMORY = 24
_LAST_LEVEL = Path("/sys/devices/system/cpu/cpu0/cache/index3/size")  # such as "32768K"


def largest_cached_bytes() -> int:
    """Return the size above which a result bypasses the cache, or 0 if none should."""
    cores = usable_cores()
    if binding.get_host_cpu_name() in _SLOW_PAST_CACHE and cores < _CORES_TO_FILL_MEMORY:
        return 0
    cache = 4 * _MOST
    with contextlib.suppress(OSError, ValueError):
        cache = int(_LAST_LEVEL.read_text().strip().removesuffix("K")) * 2**10
    # The kernel's inputs need room too. Each core also has about a mebibyte of its own.
    share = cache // 4 + cores * 2**20
    return max(_LEAST, min(1 << share.bit_length() - 1, _MOST))
