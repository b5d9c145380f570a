"""Turns an instrumented kernel's report into errors and warnings."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hetero.compiler.ir.printer import excerpt
from hetero.compiler.ir.types import Type
from hetero.debugging import race_states, sites
from hetero.debugging.sites import ATOMIC, READ, STORE, Site
from hetero.language.errors import DebugError, KernelWarning
from hetero.runtime.device.reports import as_kernel_failure
from hetero.runtime.launch.launch import Launch

_DEEDS = {READ: "reads", STORE: "writes", ATOMIC: "atomically updates"}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}
_SIGNS |= {"floor_divide": "//", "remainder": "%"}


class Findings:
    """`word_of(leaf, place)` reads one element of an added argument."""

    def __init__(
        self,
        launch: Launch,
        known: Sequence[Site],
        words: list[int],
        word_of: Callable[[int, int], int],
    ) -> None:
        self._launch, self._sites, self._words, self._word_of = launch, known, words, word_of
        self._group = launch.specialisation.proved.function.group

    def warn(self) -> None:
        for site, flag in zip(self._sites, self._words[sites.FLAGS :], strict=True):
            if flag and site.position:
                warnings.warn_explicit(
                    f"in kernel `{self._launch.name}`: a Python int has passed 64 bits here, and "
                    "has wrapped. If that is meant, compute with np.int64 or np.uint64. Otherwise "
                    f"use a float, or smaller numbers.\n{excerpt(site.position)}",
                    KernelWarning,
                    site.position.filename,
                    site.position.line,
                )

    def error(self) -> DebugError | None:
        makers: list[Callable[..., DebugError]] = [self._race, self._unset, self._nan]
        for slot, make in enumerate(makers):
            site, item, *details = self._words[slot * sites.SLOT_WORDS :][: sites.SLOT_WORDS]
            if site:
                return make(self._sites[site - 1], item, *details)
        return None

    def _race(self, site: Site, item: int, *details: int) -> DebugError:
        state, leaf, place, size = details[:4]
        states = filter(None, (state, self._word_of(leaf, place + race_states.EARLIER)))
        others = [
            (self._sites[number], stamp % self._launch.count)
            for number, stamp in map(race_states.site_and_stamp, states)
        ]
        # The later state may be of this work-item or its group, or of a harmless kind.
        other = max(others, key=lambda e: (e[1] // size != item // size, e[0].kind != site.kind))
        pair, element = [other, (site, item)], details[4:][: site.rank]
        deeds = [
            f"Work-item {self._named(who)} {_DEEDS[where.kind]} it:\n{excerpt(where.position)}"
            for where, who in pair
        ]
        lines = [f"a race on {_element(site, element)}.", *deeds, self._cure(pair)]
        return self._error(lines, pair, element)

    def _cure(self, pair: list[tuple[Site, int]]) -> str:
        (first, one), (second, other) = pair
        kinds, size = {first.kind, second.kind}, int(np.prod(self._group or 1))
        read = {_line(e) for e in self._sites if e.kind == READ and e.name == first.name}
        written = {_line(each) for each in (first, second) if each.kind == STORE}
        cures = []
        if read & written:
            cures.append(f"For an update such as `+=`, use ht.atomic_add({first.name}, index, x).")
        if one // size == other // size and _line(first) != _line(second):
            cures.append("Put a ht.barrier() between the two.")
        elif first.is_local and READ in kinds:
            cures.append("Read into a variable, call ht.barrier(), and then write.")
        elif ATOMIC in kinds:
            cures.append("Make both atomic, or do them in two launches.")
        elif READ in kinds:
            cures.append("To read the old values, write to a second array.")
        elif not cures:
            cures.append("Give each work-item its own element, or use an atomic.")
        return " ".join(cures)

    def _unset(self, site: Site, item: int, *index: int) -> DebugError:
        element = index[: site.rank]
        lines = [
            f"work-item {self._named(item)} reads {_element(site, element)}, which is unset: "
            "nothing has written it yet.",
            excerpt(site.position),
        ]
        return self._error(lines, [(site, item)], element)

    def _nan(self, site: Site, item: int, *bits: int) -> DebugError:
        numbers = list(map(_number, site.types, bits))
        if site.rank == 2:  # complex
            numbers = list(map(complex, numbers[::2], numbers[1::2]))
        texts = list(map(str, numbers))
        sign = _SIGNS.get(site.name)
        formula = f" {sign} ".join(texts) if sign else f"{site.name}({', '.join(texts)})"
        lines = [
            f"work-item {self._named(item)} makes a NaN, as {formula}.",
            excerpt(site.position),
        ]
        return self._error(lines, [(site, item)], None)

    def _error(self, lines: list[str], deeds: list[tuple[Site, int]], element: Any) -> DebugError:
        error = DebugError(f"in kernel `{self._launch.name}`: " + "\n".join(filter(None, lines)))
        error.array, error.element = None if element is None else deeds[0][0].name, element
        error.items = tuple(self._ids(item) for _, item in deeds)
        error.lines = tuple(_line(site) for site, _ in deeds)
        return as_kernel_failure(error)

    def _ids(self, item: int) -> tuple[int, ...]:
        origin, extent = map(np.array, self._launch.box)
        sides = np.array(self._group or (1,) * len(extent))
        group, local = np.reshape(np.unravel_index(item, (*extent // sides, *sides)), (2, -1))
        return tuple((origin + group * sides + local).tolist())

    def _named(self, item: int) -> str:
        ids = self._ids(item)
        return str(ids if len(ids) > 1 else ids[0])


def _line(site: Site) -> tuple[str, int]:
    return (site.position.filename, site.position.line) if site.position else ("", 0)


def _element(site: Site, index: Sequence[int]) -> str:
    text = f"`{site.name}[{', '.join(map(str, index)) or '()'}]`"
    return f"the local {text}" if site.is_local else text


def _number(type: Type, bits: int) -> Any:
    return np.array(bits).astype(f"u{type.bits // 8}").view(type.dtype)[()]
