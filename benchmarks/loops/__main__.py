"""Races chosen programs on one device, or prints what hetero makes of them."""

import argparse

import hetero as ht
from benchmarks.loops import suite
from benchmarks.loops.program import PRECISIONS, Program, Zeros, kernel_of
from benchmarks.timing import Row


def show(what: str, program: Program, backend: str, precision: str, divisor: int) -> None:
    shape, *wanted = program.launch(*program.sized(divisor))
    arguments = [
        ht.empty(each.shape, each.dtype, backend if what == "explain" else "cpu")
        if isinstance(each, Zeros)
        else each
        for each in wanted
    ]
    options = {} if what == "explain" else {"backend": backend}
    print(f"# {program.name}")
    print(getattr(kernel_of(program.function, precision)[shape], what)(*arguments, **options))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loops", description=__doc__)
    parser.add_argument("device", help="such as cpu, cuda or opencl:1")
    parser.add_argument(
        "patterns",
        nargs="*",
        help=f"kinds ({', '.join(suite.KINDS)}) or parts of names ({', '.join(suite.PROGRAMS)})",
    )
    parser.add_argument("--divisor", type=int, help="divides the first size of each program")
    parser.add_argument("--peers", nargs="+", choices=("NumPy", "PyTorch", "JAX", "CuPy", "numba"))
    parser.add_argument("--warm", action="store_true", help="first compile in several processes")
    parser.add_argument("--show", choices=("explain", "source", "assembly"), help="runs nothing")
    parser.add_argument("--precision", choices=PRECISIONS, default="standard", help="for --show")
    options = parser.parse_args()
    if unknown := [each for each in options.patterns if not suite.chosen([each])]:
        parser.error(f"no program matches {unknown[0]!r}")
    programs = suite.chosen(options.patterns)
    if options.show:
        divisor = options.divisor or (2 if options.device == "cpu" else 1)
        for program in programs:
            show(options.show, program, options.device.split(":")[0], options.precision, divisor)
        return
    device = ht.device(options.device)
    if options.warm:
        suite.warm(programs, device, options.divisor or suite.usual_divisor(device))
    print(Row.HEADING)
    for line in suite.on(device, options.patterns, options.divisor, options.peers):
        print(line, flush=True)


if __name__ == "__main__":
    main()
