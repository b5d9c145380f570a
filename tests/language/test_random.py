import numpy as np
import pytest
from scipy import stats

import hetero as ht

# From the file kat_vectors of Random123, by D. E. Shaw Research: counter, key and result.
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1
"""
COUNT = 100_000


@ht.kernel
def draw(out, distribution, seed, first, number):
    i = ht.global_id()
    out[i] = distribution(seed, first + i, number, dtype=out.dtype)


def drawn(distribution, dtype=np.float32, seed=1, first=0, number=0):
    out = np.empty(COUNT, dtype)
    draw[COUNT](out, distribution, seed, first, number)
    return out


def test_known_answers(hetero_device):
    @ht.kernel
    def scramble(out, rows):
        i = ht.global_id()
        r = rows[i]
        for k, word in enumerate(ht.random.philox((r[0], r[1], r[2], r[3]), (r[4], r[5]))):
            out[i, k] = word

    rows = np.uint32([int(word, 16) for word in KNOWN_ANSWERS.split()]).reshape(3, 10)
    scramble[3](out := np.empty((3, 4), np.uint32), rows)
    assert np.array_equal(out, rows[:, 6:])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distributions(hetero_device, dtype):
    uniform, normal = drawn(ht.random.uniform, dtype), drawn(ht.random.normal, dtype)
    assert 0 <= uniform.min() < uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 0.01
    assert stats.kstest(normal, "norm").pvalue > 0.01
    assert stats.normaltest(normal.astype(float)).pvalue > 0.01
    assert (uniform != uniform.astype(np.float32)).any() == (dtype is np.float64)


def test_every_part_of_the_arguments_gives_an_unrelated_stream(hetero_device):
    changes = [{}, {"seed": 2}, {"seed": 1 + 2**32}, {"first": 1}, {"first": 2**32}, {"number": 1}]
    streams = [drawn(ht.random.uniform, **change) for change in changes]
    streams.append(abs(drawn(ht.random.normal)))
    assert abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 0.015


def test_a_stream_is_that_of_plain_python_wherever_it_is_cut(hetero_device):
    seed = np.uint64(2**64 - 5)
    for distribution, tolerance in ((ht.random.uniform, 0), (ht.random.normal, 1e-5)):
        expected = [distribution(seed, 2**40 + index, 3) for index in range(20)]
        actual = drawn(distribution, seed=seed, first=2**40 - 7, number=3)[7:27]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_the_layout_of_the_counter_never_changes():
    word = ht.random.philox((7, 1, 3, 0), (5, 2))[0]
    assert ht.random.uniform(2 << 32 | 5, 1 << 32 | 7, 3) == (word >> 8) / 2**24


@pytest.mark.parametrize("arguments", [(np.int32, 1), (np.float32, 0.5)])
def test_a_wrong_type_is_shown_at_the_users_line(arguments):
    with pytest.raises(ht.CompileError, match=r"out\[i\] = distribution") as error:
        drawn(ht.random.uniform, *arguments)
    assert "float" in str(error.value)
    assert "hetero/random.py" not in str(error.value)
