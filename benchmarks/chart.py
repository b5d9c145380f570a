"""Draws docs/programs.svg from the table of ordinary programs in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parent.parent / "docs"


def main() -> None:
    table = re.search(r"(?m)^\| program \|.*\n(?:\|.*\n)+", (DOCS / "performance.md").read_text())
    heading, _, *rows = (line.strip("|\n").split("|") for line in table[0].splitlines())
    places, height = np.arange(len(rows)), 0.8 / (len(heading) - 1)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 7), layout="constrained")
    for column, name in enumerate(heading[1:], 1):
        speeds = np.array([float(re.search(r"[\d.]+", row[column])[0]) for row in rows])
        axes.barh(places + (column - 1) * height, speeds - 1, height, left=1, label=name.strip())
    axes.set_xscale("log")
    axes.set_xticks(ticks := [1, 2, 4, 8, 16], [f"{each}x" for each in ticks])
    axes.minorticks_off()
    axes.set_yticks(places + 0.3, [row[0].strip() for row in rows])
    axes.set(xlabel="hetero's speed over the peer's", ylim=(len(rows), -0.4))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(loc="upper right")
    figure.savefig(DOCS / "programs.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
