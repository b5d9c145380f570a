"""Decides how many threads hetero may run on the host."""

import os


def usable_cores() -> int:
    setting = os.environ.get("HETERO_NUM_THREADS", "").strip()
    if not setting:
        has_affinity = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"HETERO_NUM_THREADS must be a whole number from 1 up, not {setting!r}.")
    return int(setting)
