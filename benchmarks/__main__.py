"""Prints how many times faster than each peer hetero is, and whether that meets its target."""

import argparse
import pkgutil
import platform

import hetero as ht
from benchmarks.timing import AbsentError, Row

SUITES = {
    **{name: f"{name}:run" for name in ("cpu", "startup", "cuda", "opencl", "dispatcher")},
    "cpu-groups": "groups:run",
    "cuda-groups": "groups:run_on_cuda",
    "cpu-layout": "layout:run",
    "gpu-layout": "layout:run_on_gpu",
    "cpu-tiles": "many_devices:on_cpu",
    "gpu-tiles": "many_devices:on_gpu",
    "sharing": "many_devices:sharing",
    "cpu-pipelines": "pipelines:on_cpu",
    "gpu-pipelines": "pipelines:on_gpu",
    "cpu-resident": "resident:on_cpu",
    "gpu-resident": "resident:on_gpu",
    "cpu-lists": "lists:on_cpu",
    "opencl-lists": "lists:on_opencl",
    "cuda-lists": "lists:on_cuda",
    "cpu-programs": "programs.suite:on_cpu",
    "cuda-programs": "programs.suite:on_cuda",
    "opencl-programs": "programs.suite:on_opencl",
    "cpu-loops": "loops.suite:on_cpu",
    "cuda-loops": "loops.suite:on_cuda",
    "opencl-loops": "loops.suite:on_opencl",
    "cpu-applications": "loops.suite:applications_on_cpu",
    "cuda-applications": "loops.suite:applications_on_cuda",
    "cpu-everyday": "everyday.suite:on_cpu",
    "cuda-everyday": "everyday.suite:on_cuda",
    "cpu-expressions": "expressions:on_cpu",
    "cuda-expressions": "expressions:on_cuda",
    "cpu-debug": "debugging:on_cpu",
    "cuda-debug": "debugging:on_cuda",
    "cpu-profile": "profiling:on_cpu",
    "cuda-profile": "profiling:on_cuda",
    "opencl-profile": "profiling:on_opencl",
    "cpu-pytorch": "pytorch:on_cpu",
    "cuda-pytorch": "pytorch:on_cuda",
    "cpu-gradients": "gradients.suite:on_cpu",
    "cuda-gradients": "gradients.suite:on_cuda",
    "spellings": "spellings:run",
    "small-arrays": "small_arrays:run",
    "soak": "soak:run",
    "cpu-graphs": "small_kernels:run",
    "gpu-graphs": "small_kernels:run_on_gpu",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="suite", help=f"of {', '.join(SUITES)}; by default all"
    )
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    print(f"Python {platform.python_version()}")
    for device in ht.devices():
        print(f"{device.name}: {device.model}")
    print(f"\n{Row.HEADING}")
    for suite in suites:
        try:
            for row in pkgutil.resolve_name(f"benchmarks.{SUITES[suite]}")():
                print(row, flush=True)
        except AbsentError as absent:
            print(f"{suite}: not measured, because {absent}")


if __name__ == "__main__":
    main()
