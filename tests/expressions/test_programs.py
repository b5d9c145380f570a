"""Random programs of views, expressions, writes and launches leave what NumPy leaves."""

import numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import hetero as ht
import hetero.numpy

NAMES = st.sampled_from("abcd")
SIDE = 4

# Each view is a square again, and integers wrap, so that any program is valid and exact.
VIEWS = st.one_of(
    NAMES,
    st.builds("{}{}".format, NAMES, st.sampled_from([".T", "[::-1]", "[:, ::-1]", "[None][0]"])),
    st.builds("big[{0}:{0} + 4, {1}:{1} + 4]".format, st.integers(0, 2), st.integers(0, 2)),
)
FORMS = [
    "({} + {})", "({} * {} + 3)", "({} - {}[1])", "np.where({} & 1, {}, 2)", "({} @ {})",
    "({} ^ {}.max(1, keepdims=True))", "({} + {}.sum(0, dtype='i4'))", "({} - np.roll({}, 1, 1))",
    "({}[{}[0] & 3])", "({} + np.sort({}, 0))", "({}.copy() + {}.min())",
]  # fmt: skip
EXPRESSIONS = st.recursive(
    VIEWS, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=3
)
WRITES = [
    "{0} = {2}", "{0} = {2}", "{1}[...] = {2}", "{0} += {2}", "{1}[1:] -= {2}[:-1]",
    "{1}[{2} & 1 == 0] = 5", "{1}[[2, 0, 2]] = {2}[1:].copy()", "np.add({2}, 1, out={1})",
    "launch({1}, {2})", "seen.append({2} + 1)", "seen.append(int({2}[1, 2]))", "ht.synchronize()",
]  # fmt: skip
STATEMENTS = st.builds(str.format, st.sampled_from(WRITES), NAMES, VIEWS, EXPRESSIONS)


@ht.kernel
def mirror(out, x):
    i, j = ht.global_id()
    out[i, j] = x[j, i] + 1


def on_host(out, x):
    out[...] = x.T + 1


def left_by(lines, np, launch):
    random = numpy.random.default_rng(0)
    names = {name: np.asarray(random.integers(-9, 9, (SIDE, SIDE), "i4")) for name in "abcd"}
    names |= {"big": np.asarray(random.integers(-9, 9, (6, 6), "i4")), "seen": []}
    exec("\n".join(lines), {"np": np, "ht": ht, "launch": launch}, names)
    return [numpy.asarray(each).tolist() for each in (*names.pop("seen"), *names.values())]


@settings(max_examples=settings().max_examples * 3 // 4)
@given(lines=st.lists(STATEMENTS, min_size=4, max_size=10))
def test_random_programs(lines, hetero_device):
    assert left_by(lines, hetero.numpy, mirror[SIDE, SIDE]) == left_by(lines, numpy, on_host)
