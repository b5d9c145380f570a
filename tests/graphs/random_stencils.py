"""Writes random stencil programs on integers, whose results no rounding can blur."""

import numpy as np

from tests.helpers import define

# Ways to spell an index near `{id}`, on an axis of length `{n}`.
AT_EDGES = [
    "min(max({id} + {step}, 0), {n} - 1)",
    "({id} + {step}) % {n}",
    "({id} + {step} + {n}) % {n}",
    "({id} + {step} if 0 <= {id} + {step} < {n} else {id})",
    "min(abs({id} + {step}), {n} - 1)",
]
LENGTHS = {1: (200, 330), 2: (15, 40), 3: (6, 14)}


def random_kernel(random, rank):
    """A function `(out, a, b, table)`, and how much smaller than the grid its launch is."""
    ids, lengths = "ijk"[:rank], "nmp"[:rank]
    radius = random.choice([1, 1, 2]) if rank < 3 else 1
    style = random.choice(["edges", "edges", "guard", "else", "return", "interior"])
    edges = [random.choice(AT_EDGES) if style == "edges" else "{id} + {step}" for _ in ids]
    own = ", ".join(ids)

    def neighbour():
        steps = (random.choice([0, random.randint(-radius, radius)]) for _ in ids)
        axes = zip(edges, ids, lengths, steps)
        indices = (each.format(id=id, n=n, step=step) for each, id, n, step in axes)
        return f"{random.choice(['a', 'a', 'b', 'table'])}[{', '.join(indices)}]"

    terms = [f"{random.randint(1, 9)} * {neighbour()}" for _ in range(random.randint(2, 4))]
    terms += random.sample([f"out[{own}]", f"np.int32({ids[-1]})", f"a[{own}]", "1"], 2)
    store = f"out[{own}] = {' + '.join(terms)}"
    if random.random() < 0.25:
        store = f"if ({neighbour()}) & 4: {store}"
    inside = " and ".join(f"{radius} <= {id} < {n} - {radius}" for id, n in zip(ids, lengths))
    lines = {
        "edges": [store],
        "guard": [f"if {inside}:", f"    {store}"],
        "else": [f"if {inside}:", f"    {store}", "else:", f"    out[{own}] = b[{own}] + 1"],
        "return": [f"if not ({inside}):", "    return", store],
        "interior": [*(f"{id} += {radius}" for id in ids), store],
    }[style]
    start = [f"{own} = ht.global_id()", f"{', '.join(lengths)}, = a.shape"]
    text = "\n    ".join(["def step(out, a, b, table):", *start, *lines])
    return define(text), 2 * radius * (style == "interior")


def random_boundary(random, shape):
    """A function `(out, a)` that writes one or two lines or cells, and the shape of its launch."""
    along = random.choice([None, *range(len(shape))]) if len(shape) > 1 else None
    start, lines = random.randint(1, 2), ["k = ht.global_id()"]

    def element(name, cell):
        indices = (f"k + {start}" if axis == along else str(n) for axis, n in enumerate(cell))
        return f"{name}[{', '.join(indices)}]"

    for _ in range(random.randint(1, 2)):
        cell = [random.choice([0, -1, length // 2]) for length in shape]
        near = [each + random.randint(-2, 2) * (length > 5) for each, length in zip(cell, shape)]
        given = element(random.choice(["out", "a"]), near)
        lines.append(f"{element('out', cell)} {random.choice(['=', '+='])} {given} + np.int32(k)")
    function = define("\n    ".join(["def boundary(out, a):", *lines]))
    return function, (1 if along is None else shape[along] - 2,)


def random_simulation(random):
    """Arrays, and a function that launches one round on them by way of its first argument."""
    rank = random.choice([1, 2, 2, 3])
    shape = tuple(random.randint(*LENGTHS[rank]) for _ in range(rank))
    kernels = [random_kernel(random, rank) for _ in range(random.choice([1, 1, 2]))]
    boundaries = [random_boundary(random, shape) for _ in range(random.choice([0, 0, 1, 2]))]
    numbers = np.random.default_rng(random.randrange(2**32))
    hosts = [numbers.integers(0, 99, shape, np.int32) for _ in range(4)]
    orders = random.choice(
        [["012", "120", "201"], ["012", "102"], ["011", "100"], ["012", "210", "012", "210"]]
    )

    def work(launch, *arrays):
        for order in orders:
            for turn, (kernel, less) in enumerate(kernels):
                fields = [arrays[(int(each) + turn) % 3] for each in order]
                launch(kernel, tuple(each - less for each in shape), *fields, arrays[3])
            for boundary, thin in boundaries:
                launch(boundary, thin, arrays[int(order[0])], arrays[int(order[1])])

    return hosts, work
