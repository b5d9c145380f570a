import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hetero as ht
from tests.helpers import define


def kernel_of(body, group=None):
    lines = "\n".join(f"    {each}" for each in ["i = ht.global_id()", *body.split("\n")])
    return ht.kernel(group=group)(define(f"def work(a, b):\n{lines}"))


def arrays(dtype="i4"):
    return np.zeros(80, dtype), np.arange(80, dtype="i4") // 2


def test_the_error_names_all_that_is_needed(hetero_device):
    labels = np.arange(80, dtype="i4")
    labels[70] = 5
    with pytest.raises(ht.DebugError, match=r"race on `a\[5\]`(?s:.*)ht.atomic_add") as caught:
        with ht.debug():
            kernel_of("a[b[i]] += i")[80](arrays()[0], labels)
    error = caught.value
    assert (error.array, error.element, sorted(error.items)) == ("a", (5,), [(5,), (70,)])
    assert [line for _, line in error.lines] == [3, 3] and isinstance(error, ht.Error)
    assert str(error).count("a[b[i]] += i") == 2


TILE = "t = ht.local_array(16, np.int32)\nk = ht.local_id()\n"


@pytest.mark.parametrize(
    ("body", "group", "cure"),
    [
        ("a[i] += a[i + 1]", None, "second array"),
        ("a[0] = i", None, "its own element"),
        ("ht.atomic_add(a, 0, 1)\na[i + 1] = a[0]", None, "two launches"),
        (TILE + "t[k] = b[i]\na[i] = t[15 - k]", 16, "ht.barrier"),
        (
            TILE + "for r in range(3):\n    t[k] = r\n    ht.barrier()\n    a[i] += t[15 - k]",
            16,
            "ht.barrier",
        ),
        ("a[i] = i\nht.barrier()\nb[i] = a[i + 1]", 16, "second array"),  # of the next group
    ],
)
def test_races_and_their_cures(hetero_device, body, group, cure):
    with pytest.raises(ht.DebugError, match=f"race(?s:.*){cure}") as caught, ht.debug():
        kernel_of(body, group)[64](*arrays())
    assert len(set(caught.value.items)) == 2


@pytest.mark.parametrize(
    ("body", "group"),
    [
        ("a[0] = 1", None),
        ("ht.atomic_add(a, b[i], 1)", None),
        ("if i % 2:\n    a[i] = a[i - 1] + a[i + 1] + 1", None),
        ("k = (b[i] * 2 + i % 2) * 7 % 80\na[k] = 1\na[k] = i", None),
        (TILE + "t[k] = b[i]\nht.barrier()\na[i] = t[15 - k]", 16),
        ("a[i] = i\nht.barrier()\nb[i] = a[i ^ 1]", 16),
    ],
)
def test_sound_kernels_give_the_results_of_a_plain_run(hetero_device, body, group):
    kernel, checked, plain = kernel_of(body, group), arrays(), arrays()
    with ht.debug():
        kernel[64](*checked)
    kernel[64](*plain)
    assert np.array_equal(checked, plain) and checked[0].any()


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4", "c8"])
def test_any_type_and_any_axes(hetero_device, dtype):
    @ht.kernel(group=(2, 4))
    def put(a, j):
        row, column = ht.global_id()
        ht.barrier()
        a[3 + row, j[column]] = column == 7

    a, j = ht.zeros((9, 20), dtype)[:, ::2], np.array([0, 1, 2, 3, 4, 5, 6, 2])
    with pytest.raises(ht.DebugError) as caught, ht.debug():
        put[4, 8](a, j)
    row, column = caught.value.element
    assert column == 2 and sorted(caught.value.items) == [(row - 3, 2), (row - 3, 7)]


def test_graphs_spread_lists_and_stubs_are_covered(hetero_device):
    racy, (a, b) = kernel_of("a[b[i]] = i"), map(ht.array, arrays())
    with ht.capture() as graph:
        racy[64](a, b)
    for _ in range(3):
        racy[64](a, b)

    def in_tiles():
        with ht.spread([hetero_device], tile=16):
            racy[64](*arrays())

    appending = kernel_of("b[i // 2] = i\na.append(i)")
    for run in graph.run, in_tiles, lambda: racy[64](a, b), lambda: appending[64](ht.List("i4"), b):
        with pytest.raises(ht.DebugError, match="race"), ht.debug():
            run()
        with ht.debug(races=False):
            run()


def test_checks_that_do_not_fit_run_nothing(hetero_device):
    @ht.kernel(group=1)
    def wide(a):
        tile = ht.local_array(4096, np.uint8)
        tile[a[0]] = 1
        a[ht.global_id() % 80] = tile[a[0]]

    a = arrays()[0]
    with pytest.raises(MemoryError, match=r"ht.debug needs .*iB.*was not run"), ht.debug():
        wide[2**30](a)
    assert not a.any()


# --- against an oracle. The kernel follows a table, in which an access is (kind, index, value).

ITEMS, GROUP, PHASES, LENGTH = 8, 4, 2, 6
FOLLOW = """
def follow(a, table, seen):
    i = ht.global_id()
    {start}
    for phase in range(2):
        for step in range(2):
            kind, k, value = table[i, phase, step]
            if kind == 1:
                seen[i] += a[k]
            elif kind == 2:
                a[k] = value
            elif kind == 3:
                ht.atomic_add(a, k, value)
        {between}
"""
FOLLOWERS = {
    name: ht.kernel(group=GROUP)(define(FOLLOW.format(start=start, between=between)))
    for name, start, between in [
        ("no barrier", "", ""),
        ("global", "", "ht.barrier()"),
        ("local", "a = ht.local_array(6, np.int32)", "ht.barrier()"),
    ]
}


def races_in(table, form):
    """Each pair of accesses that is a race, by the definition."""
    accesses = [
        (*place[:2], *table[place]) for place in np.ndindex(table.shape[:3]) if table[place][0]
    ]
    for one, other in itertools.permutations(accesses, 2):
        (i, phase, kind, k, value), (j, later, second, index, stored) = one, other
        if i // GROUP == j // GROUP:
            is_apart = i == j or (phase != later and form != "no barrier")
        else:
            is_apart = form == "local"
        is_harmless = kind == second and (kind != 2 or value == stored)
        if k == index and not (is_apart or is_harmless):
            yield k, i, j


PLACES = st.tuples(st.integers(0, ITEMS - 1), st.integers(0, PHASES - 1), st.integers(0, 1))
ACCESSES = st.tuples(st.integers(1, 3), st.integers(0, 1), st.integers(0, 1))


@pytest.mark.parametrize("form", FOLLOWERS)
@settings(max_examples=300)
@given(st.dictionaries(PLACES, ACCESSES, min_size=2, max_size=7))
def test_the_verdict_is_that_of_brute_force(hetero_device, form, accesses):
    table = np.zeros((ITEMS, PHASES, 2, 3), "i4")
    for place, access in accesses.items():
        table[place] = access
    races, found = set(races_in(table, form)), None
    try:
        with ht.debug(unset=False):
            FOLLOWERS[form][ITEMS](np.zeros(LENGTH, "i4"), table, np.zeros(ITEMS, "i4"))
    except ht.DebugError as error:
        found = (*error.element, *sum(error.items, ()))
    assert (found is None) == (not races)
    if found and found not in races:  # of three that store, it may name two with the same value
        element, *items = found
        assert element in {each[0] for each in races} and len(set(items)) == 2
        assert all((table[each, ..., :2] == (2, element)).all(-1).any() for each in items)


INDICES = [
    "i",
    "i + 1",
    "2 * i",
    "2 * i + 1",
    "i // 2",
    "7 - i",
    "i + 8",
    "-1 - i",
    "i * 3 % 8",
    "0",
]
STATEMENTS = {1: "b[i] += a[{}]", 2: "a[{}] = 100 * i", 3: "ht.atomic_add(a, {}, 1)"}


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 3), st.sampled_from(INDICES)), min_size=2, max_size=2))
def test_generated_kernels_get_the_same_verdict(hetero_device, statements):
    table = np.zeros((ITEMS, PHASES, 2, 3), int)
    for i, (step, (kind, index)) in itertools.product(range(ITEMS), enumerate(statements)):
        table[i, 0, step] = kind, eval(index, {"i": i}) % 16, 100 * i
    kernel = kernel_of("\n".join(STATEMENTS[kind].format(index) for kind, index in statements))
    try:
        with ht.debug():
            kernel[ITEMS](np.zeros(16, "i4"), np.zeros(ITEMS, "i4"))
    except ht.DebugError as error:
        assert (*error.element, *sum(error.items, ())) in set(races_in(table, "no barrier"))
    else:
        assert not any(races_in(table, "no barrier"))


# --- without the debug mode


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("a[b[i]] += 1", "ht.atomic_add"),
        ("a[i] = a[i + 1]", "work-item 0 reads an element of `a` that work-item 1 writes"),
        ("a[i] = a[63 - i]", "second array"),
    ],
)
def test_what_the_analysis_can_see_is_warned_of_once(body, text):
    kernel = kernel_of(body)
    kernel[1](*arrays())
    with pytest.warns(ht.KernelWarning, match=re.escape(text) + "(?s:.*)" + re.escape(body)):
        kernel[64](*arrays())
    kernel[64](*arrays())


def test_a_transpose_in_place_is_warned_of_but_no_swap_or_red_black_update():
    def on_square(body):
        function = define(f"def work(a):\n    i, j = ht.global_id()\n    {body}")
        ht.kernel(function)[8, 8](a := np.arange(81.0).reshape(9, 9))
        return a

    with pytest.warns(ht.KernelWarning, match="second array"):
        on_square("a[i, j] = a[j, i]")
    assert on_square("if i < j: a[i, j], a[j, i] = a[j, i], a[i, j]")[0, 1] == 9
    assert on_square("if (i + j) % 2: a[i, j] = a[i + 1, j] + a[i, j + 1]")[0, 1] == 12
