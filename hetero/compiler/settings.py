"""The environment variables with which one looks into kernels and the compiler."""

import os

DEBUG = "HETERO_DEBUG"  # run every launch as under `ht.debug()`
DUMP = "HETERO_DUMP_IR"  # print the IR and the time taken after each pass
VERIFY = "HETERO_VERIFY_IR"  # check the IR's rules after each pass
DISABLE = "HETERO_DISABLE_PASSES"  # optimisations to leave out, with commas between them


def disabled_passes() -> frozenset[str]:
    return frozenset(os.environ.get(DISABLE, "").replace(",", " ").split())


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")
