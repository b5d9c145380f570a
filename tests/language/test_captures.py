"""Tables, objects and changing numbers that a kernel reads from outside itself."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage

import hetero as ht
from tests.helpers import python, script

N = 40


@dataclass
class Settings:
    gain: float
    table: np.ndarray


def lookup_kernel(table):
    @ht.kernel
    def lookup(out):
        i = ht.global_id()
        out[i] = table[i % len(table), 0] + sum(low * high for low, high in table)

    return lookup


def looked_up(table):
    return table[np.arange(N) % len(table), 0] + table.prod(1).sum()


@pytest.mark.parametrize("place", [np.array, ht.array], ids=["host", "device"])
def test_each_launch_sees_a_tables_present_contents(hetero_device, compiles, place):
    host = np.arange(10, dtype=np.int32).reshape(5, 2)
    lookup, out = lookup_kernel(table := place(host)), ht.zeros(N, np.int32)
    for step in range(6):
        table[1, 0] = host[1, 0] = step
        lookup[N](out)
        assert out.numpy().tolist() == looked_up(host).tolist()
    assert compiles() == 1


def test_a_table_may_be_replaced_by_one_of_another_length_or_type(hetero_device):
    @ht.kernel
    def last(out):
        out[ht.global_id()] = table[-1]

    for table in (*map(np.arange, (2, 2, 2, 50, 70)), np.float32([1.5]), (7, 8), np.ones(3, int)):
        last[1](out := np.zeros(1, np.float32))
        assert out[0] == table[-1]


def test_a_table_is_read_only():
    table = np.zeros(3)

    @ht.kernel
    def write():
        table[ht.global_id()] = 1

    with pytest.raises(ht.CompileError, match=r"`table`.*argument"):
        write[3]()


def test_a_table_that_is_also_the_output_is_read_as_it_was(hetero_device):
    table = np.arange(N, dtype=np.int32)

    @ht.kernel
    def reverse(out):
        out[ht.global_id()] = table[-1 - ht.global_id()]

    for _ in range(5):
        expected = table[::-1].tolist()
        reverse[N](table)
        assert table.tolist() == expected


def test_the_fields_of_a_captured_object(hetero_device, compiles):
    settings = Settings(1.0, np.ones(N, np.float32))

    @ht.kernel
    def amplify(out):
        out[ht.global_id()] = settings.gain * settings.table[ht.global_id()]

    out = np.zeros(N, np.float32)
    for step in range(6):
        settings.gain, settings.table = step / 2, np.full(N, step, np.float32)
        amplify[N](out)
        assert (out == step * step / 2).all()
    assert compiles() == 1


def test_a_number_that_keeps_changing_stops_causing_compiles(hetero_device, compiles):
    def scaled(x):
        return x * time

    @ht.kernel
    def advance(out):
        out[ht.global_id()] = scaled(np.float32(2)) + step

    out = ht.zeros(N, np.float32)
    for step in range(20):
        time = step / 4
        advance[N](out)
        assert out[0] == step * 1.5
    assert compiles() == 3


def test_a_changing_number_is_still_a_constant_where_it_has_to_be(hetero_device):
    @ht.kernel
    def total(out, a):
        out[ht.global_id()] = a.sum(axis)[0] + len([0] * count)

    a = np.arange(6, dtype=np.int32).reshape(2, 3)
    for count in range(6):
        axis = count % 2
        total[1](out := np.zeros(1, np.int32), a)
        assert out[0] == a.sum(axis)[0] + count


def test_tables_in_graphs_lists_spread_and_pickles(hetero_device):
    host = np.arange(10, dtype=np.int32).reshape(5, 2)
    table, out, found = ht.array(host), ht.zeros(N, np.int32), ht.List(np.int32)

    @ht.kernel
    def pick(found):
        if ht.global_id() in host:
            found.append(ht.global_id())

    lookup = lookup_kernel(table)
    with ht.capture() as graph:
        lookup[N](out)
        lookup[N](out)
    table[0, 0] = host[0, 0] = 30
    graph.run().wait()
    assert out.numpy().tolist() == looked_up(host).tolist()
    pick[N](found)
    assert sorted(found.numpy()) == sorted(host.ravel())
    with ht.spread([hetero_device], tile=7):
        pickle.loads(pickle.dumps(lookup_kernel(host)))[N](spread := np.zeros(N, np.int32))
    assert spread.tolist() == looked_up(host).tolist()


def test_a_spread_window_sends_only_its_halo(other_device):
    @ht.kernel
    def blur(out, a):
        y, x = ht.global_id()
        out[y, x] = a[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max()

    a = np.random.default_rng(0).random((400, 300), np.float32)
    with ht.spread([other_device], tile=(100, 300)) as run:
        blur[a.shape](out := np.empty_like(a), a)
    assert np.array_equal(out, ndimage.maximum_filter(a, 3))
    assert sum(each.nbytes for each in run.timeline if each.phase == "upload") < 1.1 * a.nbytes


def test_a_new_process_reads_the_table_anew(tmp_path):
    text = """
        import sys
        from dataclasses import dataclass

        @dataclass
        class Line:
            slope: int
            def at(self, x):
                return self.slope * x

        TABLE, LINE = np.full(3, int(sys.argv[1])), Line(int(sys.argv[1]))

        @ht.kernel
        def fill(out):
            out[ht.global_id()] = LINE.at(TABLE[ht.global_id()])

        fill[3](out := np.zeros(3, int))
        print(out[0], "hetero.compiler.frontend.translate" in sys.modules)
    """
    path = script(tmp_path, text)
    printed = [python(path, each, HETERO_DEVICE="cpu").stdout.split() for each in (2, 3)]
    assert printed == [["4", "True"], ["9", "False"]]
