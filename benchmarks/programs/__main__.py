"""Races chosen programs on one device, or prints the code that hetero makes of them."""

import argparse

import hetero as ht
from benchmarks.programs import suite, with_hetero
from benchmarks.programs.problems import PROGRAMS, Problem
from benchmarks.timing import Row


def show(what: str, names: list[str], backend: str, size: str) -> None:
    for name in names:
        launcher, arguments = with_hetero.launch(Problem(name, size), "cpu")
        print(getattr(launcher, what)(*arguments, backend=backend))


def measure(names: list[str], device: ht.Device, options: dict) -> None:
    suites = {
        "cpu": lambda: suite.on_cpu(names, **options),
        "cuda": lambda: suite.on_cuda(names, **options),
        "opencl": lambda: suite.on_opencl(names, [device], **options),
    }
    print(Row.HEADING)
    for line in suites[device.backend]():
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    parser.add_argument("device", help="such as cpu, cuda or opencl:1")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(PROGRAMS)}; by default all")
    parser.add_argument("--size", choices=("tiny", "cpu", "gpu"))
    parser.add_argument("--show", choices=("source", "assembly"), help="needs no hardware")
    options = parser.parse_args()
    names = options.names or list(PROGRAMS)
    if unknown := set(names) - set(PROGRAMS):
        parser.error(f"there is no program {unknown.pop()!r}")
    if options.show:
        show(options.show, names, options.device.split(":")[0], options.size or "cpu")
    else:
        measure(names, ht.device(options.device), {"size": options.size} if options.size else {})


if __name__ == "__main__":
    main()
