"""`python -m hetero` lists the devices, and says what keeps any backend from working."""

import argparse
import textwrap

from hetero.runtime import registry
from hetero.runtime.device.devices import description_of


def main() -> None:
    argparse.ArgumentParser(prog="python -m hetero", description=__doc__).parse_args()
    for backend in registry.BACKENDS:
        for device in registry.devices(backend):
            (_, model), *facts = description_of(device).items()
            print(f"{device.name:10}{model}")
            print(" " * 10 + ", ".join(f"{name}: {value}" for name, value in facts))
        for problem in registry.problems(backend):
            print(
                textwrap.fill(
                    f"{backend:10}not usable: {problem}",
                    100,
                    subsequent_indent=" " * 10,
                    break_on_hyphens=False,
                )
            )


if __name__ == "__main__":
    main()
