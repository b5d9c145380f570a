import pickle

import numpy as np
import pytest
from numpy.lib import recfunctions

import hetero as ht
from tests.conformance.harness import values
from tests.helpers import define

FIELDS = [("tag", "u1"), ("pos", "f4", 3), ("mass", "f8"), ("spin", [("z", "c8"), ("on", "?")])]
TYPES = {
    "packed": np.dtype(FIELDS),
    "aligned": np.dtype(FIELDS, align=True),
    "swapped": np.dtype(FIELDS, align=True).newbyteorder(">"),
}
LAYOUTS = ["aos", "soa", "aosoa"]

in_every_layout = pytest.mark.parametrize("layout", LAYOUTS)
on_the_host_too = pytest.mark.parametrize("layout", [*LAYOUTS, "host"])


def particles(shape=75, dtype=TYPES["aligned"]):
    p = np.zeros(shape, dtype)
    for seed, field in enumerate([p["tag"], p["pos"], p["mass"], p["spin"]["z"], p["spin"]["on"]]):
        field[...] = values(field.dtype, field.shape, seed=seed)
    return p


def placed(records, layout):
    return records.copy() if layout == "host" else ht.array(records, layout=layout)


def assert_same(actual, expected):
    assert actual.shape == expected.shape and (np.asarray(actual) == expected).all()


@ht.kernel(precision="exact")
def advance(p, dt):
    i = ht.global_id()
    p[i].pos += dt * p[i]["pos"][::-1]
    if p["spin"]["on"][i]:
        p[i].spin.z *= 2
    p["mass"][i] = p[i]["pos"][2] + p[i]["tag"]


def advanced(p, dt):
    p["pos"] += dt * p["pos"][..., ::-1]
    p["spin"]["z"] *= 1 + p["spin"]["on"]
    p["mass"] = p["pos"][..., 2] + p["tag"]


@on_the_host_too
@pytest.mark.parametrize("kind", TYPES)
def test_one_kernel_on_every_layout(hetero_device, layout, kind):
    expected = particles(dtype=TYPES[kind])
    p = placed(expected, layout)
    for _ in range(3):  # the last takes the fast path
        advance[len(p)](p, 0.5)
        advanced(expected, 0.5)
    assert_same(p, expected)


@on_the_host_too
def test_views_of_records(hetero_device, layout):
    expected = particles((9, 11))
    p = placed(expected, layout)
    for view in [lambda a: a[2:, ::-3], lambda a: a.T[1:4], lambda a: a.reshape(-1)[31:70:2]]:
        advance[view(p).shape](view(p), 0.25)
        advanced(view(expected), 0.25)
        assert_same(view(p), view(expected))
    assert_same(p, expected)


@in_every_layout
@pytest.mark.parametrize("kind", ["packed", "aligned"])
def test_arrays_of_records(hetero_device, layout, kind):
    host = particles(dtype=TYPES[kind])
    p = ht.array(host, layout=layout)
    assert (p.layout, p.dtype, p.nbytes, p.numpy().dtype) == (
        layout,
        host.dtype,
        host.nbytes,
        host.dtype,
    )
    assert p[40] == host[40] and layout in repr(p)
    for other in (p.copy(), p.to("cpu"), p[:].copy(), pickle.loads(pickle.dumps(p))):
        assert other.layout == layout
        assert_same(other, host)
    for name in LAYOUTS:
        assert p.with_layout(name).layout == name
        assert_same(p[::-2].with_layout(name), host[::-2])
    assert ht.reduce(p["tag"][3:]).item() == host["tag"][3:].sum()
    for a in (p, host):
        a[1:] = a[:-1]
        a[3], a[50:] = (1, (2, 3, 4), 5, (6j, True)), a[7]
        a["pos"][::2, 1] = a["mass"][::2]
    assert_same(p, host)
    assert_same(ht.zeros(3, host.dtype), np.zeros(3, host.dtype))
    assert_same(ht.array(host[:0], layout=layout), host[:0])


@on_the_host_too
def test_records_as_values_and_as_views(hetero_device, layout):
    def heavier(first, second):
        return first if first.mass > second.mass else second

    @ht.kernel
    def select(out, p, extra):
        i = ht.global_id()
        best = p[i].copy()
        for other in p[:4]:
            if other.tag > best.tag:
                best = other.copy()
                best.pos[0] = -1
        best["mass"] += heavier(p[i], p[i - 1]).mass + extra.tag
        tag, position, _, spin = p[-1 - i]
        out[i, 0], out[i, 1] = best, (tag + 1, position * 2, len(p), spin)
        out[i, 2] = extra

    host = particles()
    out, expected = placed(particles((75, 3)), layout), particles((75, 3))
    select[75](out, placed(host, layout), host[9])
    best = host[:4][host["tag"][:4].argmax()].copy()
    best["pos"][0] = -1
    expected[:, 0] = np.where(host["tag"] < best["tag"], best, host)
    expected["mass"][:, 0] += np.maximum(host["mass"], np.roll(host["mass"], 1)) + host["tag"][9]
    expected[:, 1], expected[:, 2] = host[::-1], host[9]
    second = expected[:, 1]
    second["tag"], second["pos"], second["mass"] = second["tag"] + 1, second["pos"] * 2, 75
    assert_same(out, expected)


@on_the_host_too
def test_matrices_arrays_of_records_and_atomics_in_records(hetero_device, layout):
    @ht.kernel
    def gather(p):
        i = ht.global_id()
        p[i].m[1] = p[i].m[0] + p[i].parts["a"]
        p[i].parts[0] = p[i].parts[1]
        ht.atomic_add(p["size"], 0, p[i].m[0] @ p[i].m[:, 0])

    dtype = np.dtype(
        [("m", "i4", (2, 2)), ("parts", [("a", "i2"), ("b", "i4")], 2), ("size", "i4")]
    )
    host = recfunctions.unstructured_to_structured(values(np.int32, (40, 9)), dtype)
    p = placed(host, layout)
    gather[40](p)
    host["m"][:, 1] = host["m"][:, 0] + host["parts"]["a"]
    host["parts"][:, 0] = host["parts"][:, 1]
    host["size"][0] += (host["m"][:, 0] * host["m"][:, :, 0]).sum()
    assert_same(p, host)


def test_copies_of_matrices_in_local_memory(hetero_device):
    @ht.kernel(group=4)
    def pass_on(p):
        i, local = ht.global_id(), ht.local_id()
        tile, own = ht.local_array(4, p.dtype), p[i].copy()
        own.m[:, 0] += own.m[0, 1]
        own["m"] *= own.m + (1, 2)
        own[1] = local
        tile[local] = own
        ht.barrier()
        p[i] = tile[local - 1]

    p = np.zeros(4, [("m", "i4", (2, 2)), ("k", "u1")])
    m = p["m"] = values(np.int32, (4, 2, 2))
    pass_on[4](p)
    m[:, :, 0] += m[:, :1, 1]
    assert np.array_equal(p["m"], np.roll(m * (m + (1, 2)), 1, 0))
    assert p["k"].tolist() == [3, 0, 1, 2]


def test_fields_that_a_view_hides_are_left_alone(hetero_device):
    for hidden in ("f4", object):
        host = np.ones(3, [("x", "f4"), ("y", "f4"), ("hidden", hidden)])
        some = ht.array(host[["x", "y"]])
        some["y"], host["hidden"] = 5, 9
        host[["x", "y"]] = some.numpy()
        if hidden is not object:
            ht.copy(host[["x", "y"]], some).wait()
        assert host.tolist() == [(1, 5, 9)] * 3
    with pytest.raises(ValueError, match="read-only"):
        some[0]["x"] = 2


def test_a_store_to_a_record_from_a_loop_is_refused_and_not_lost(hetero_device):
    for record in ht.zeros(2, [("x", "f4")]):
        with pytest.raises(ValueError, match="read-only"):
            record["x"] = 1


@pytest.mark.parametrize("layout", ["host", "aosoa"])
def test_records_interleave(hetero_device, layout):
    host = particles((3, 40))
    records = ht.layout.interleave(placed(host, layout), width=4)
    assert_same(records[:, :3], host.T)
    assert_same(ht.layout.deinterleave(records, count=3), host)


@on_the_host_too
def test_records_that_overlap(hetero_device, layout):
    @ht.kernel
    def assign(out, p):
        out[ht.global_id()] = p[ht.global_id()]

    p = placed(host := particles(), layout)
    assign[75](p, p[::-1])
    assert_same(p, host[::-1])


@pytest.mark.parametrize("align", [False, True])
def test_a_record_with_a_sub_array(hetero_device, align):
    @ht.kernel
    def read(out, p):
        i = ht.global_id()
        out[i] = p[i]["pos"][2] + p[i]["tag"]

    dtype = np.dtype([("tag", "u1"), ("pos", "f4", 3)], align=align)
    read[2](out := np.zeros(2), np.array([(1, [1, 2, 3]), (2, [4, 5, 6])], dtype))
    assert out.tolist() == [4, 8]


def kernel_of(line):
    return ht.kernel(define(f"def k(p):\n    i = ht.global_id()\n    {line}\n"))


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("p[i].speed = 1", ht.CompileError, "no field 'speed'. It has tag, pos, mass, spin"),
        ("p[i].mass = p[i] + 1", ht.CompileError, "one of its fields"),
        ("p[i] = 1, 2", ht.CompileError, "tuple of 2 cannot be assigned to 4 fields"),
        ("p[i].mass = p[i][i]", ht.CompileError, "by its name"),
        ("p[i + 1].mass = 1", IndexError, r"index 5 .* axis 0 of `p`, whose shape is \(5,\)"),
        ("p[i].pos[i] = 1", IndexError, r"`p\['pos'\]`, of length 3"),
    ],
)
def test_mistakes_in_kernels(line, error, message):
    with pytest.raises(error, match=message):
        kernel_of(line)[5](particles(5))


def test_a_fields_name_stays_text(hetero_device):
    name = "{0} */ é\n"
    p = np.zeros(3, [(name, "f4", 2)])
    with pytest.raises(IndexError, match=r"\{0\} \*/"):
        kernel_of(f"p[i][{name!r}][i] = 1")[3](p)


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ht.array(particles(), layout="SOA "), ValueError, "'aos', 'soa', 'aosoa'"),
        (lambda: ht.array([1.0], layout="soa"), ValueError, "only records"),
        (lambda: ht.zeros(2, [("name", "U3")]), TypeError, "field name of dtype"),
        (lambda: ht.array(particles())["speed"], ValueError, "no field 'speed'"),
        (lambda: np.from_dlpack(ht.array(particles(), device="cpu")), BufferError, "records"),
        (lambda: ht.reduce(particles()), TypeError, "holds records"),
        (lambda: ht.layout.compare(advance, particles()), TypeError, r"kernel\[shape\]"),
        (lambda: ht.layout.compare(kernel_of("p[i] = 1")[2], np.zeros(2)), ValueError, "records"),
    ],
)
def test_mistakes_on_the_host(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


@pytest.mark.parametrize("layout", ["host", "soa"])
def test_compare_leaves_its_arguments_alone(hetero_device, layout):
    p = placed(particles(), layout)
    table = ht.layout.compare(advance[75], p, dt=0.5)
    assert_same(p, particles())
    assert list(table.seconds) == LAYOUTS and table.device is hetero_device
    assert 0 < table.seconds[table.best] == min(table.seconds.values())
    assert (table.break_even == 0) == (table.best == table.given)
    assert table.given == layout.replace("host", "aos")
    assert f"{table.best} is fastest" in str(table) and "<table>" in table._repr_html_()


def test_a_field_of_text_is_left_alone(hetero_device):
    @ht.kernel
    def grow(stars):
        stars[ht.global_id()]["mass"] *= 2

    @ht.kernel
    def rename(stars):
        stars[0]["mass"] = stars[0]["name"]

    stars = np.array([("Vega", 2, b"A0"), ("Sun", 1, b"G2")], "U5, f4, S2")
    stars.dtype.names = "name", "mass", "kind"
    grow[2](stars)
    assert stars.tolist() == [("Vega", 4, b"A0"), ("Sun", 2, b"G2")]
    with pytest.raises(ht.CompileError, match="name"):
        rename[1](stars)
