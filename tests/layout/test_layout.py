import numpy as np
import pytest

import hetero as ht
from hetero.layout import deinterleave, interleave, kernels
from hetero.runtime.device.devices import state_of

on_host_and_device = pytest.mark.parametrize("place", [np.array, ht.array], ids=["host", "device"])


def any_bits(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)


@on_host_and_device
@pytest.mark.parametrize(
    ("count", "length", "dtype"),
    [(4, 2001, "f8"), (3, 77, "u1"), (1, 5, "c16"), (2, 0, "f4"), (19, 40, "f4"), (2, 33, "?")],
)
def test_there_and_back_keeps_every_bit(hetero_device, place, count, length, dtype):
    fields = any_bits((count, length), dtype)
    for records in (
        interleave([place(field) for field in fields]),
        interleave(place(fields)),
        interleave(place(fields.ravel()), count=count),
    ):
        assert type(records) is type(place(0)) and records.shape == (length, count)
        assert np.asarray(records).tobytes() == fields.T.tobytes()
    assert np.asarray(deinterleave(records)).tobytes() == fields.tobytes()
    assert np.asarray(deinterleave(records.reshape(-1), count=count)).tobytes() == fields.tobytes()


@on_host_and_device
def test_padding_and_blocks(hetero_device, place):
    fields = np.arange(1, 16).reshape(3, 5)
    padded = interleave(place(fields), width=4)
    assert np.asarray(padded).tolist() == np.pad(fields.T, ((0, 0), (0, 1))).tolist()
    assert np.asarray(deinterleave(padded, count=3, length=4)).tolist() == fields[:, :4].tolist()
    blocks = interleave(place(fields), block=2)
    assert (
        np.asarray(blocks).tolist()
        == np.pad(fields, ((0, 0), (0, 1))).reshape(3, 3, 2).transpose(1, 0, 2).tolist()
    )
    assert np.asarray(deinterleave(blocks, length=5)).tolist() == fields.tolist()
    assert (
        interleave(place(fields), width="preferred").shape[1] % hetero_device.preferred_width(int)
        == 0
    )


@on_host_and_device
@pytest.mark.parametrize("count", [2, 18])
def test_out_may_be_the_input(hetero_device, place, count):
    flat = place(np.arange(count * 6))
    out = flat.reshape(6, count)
    assert interleave(flat, count=count, out=out) is out
    assert np.asarray(out).tolist() == np.arange(count * 6).reshape(count, 6).T.tolist()


@pytest.mark.parametrize(
    ("attempt", "exception", "message"),
    [
        (lambda: interleave([np.zeros(3), np.zeros(4)]), ValueError, "field 1 has length 4.*3"),
        (
            lambda: interleave([np.zeros(3), np.zeros(3, "f4")]),
            TypeError,
            "field 1 is float32.*float64",
        ),
        (lambda: interleave(np.zeros(7), count=2), ValueError, "count=2.*7"),
        (lambda: interleave(np.zeros(6)), ValueError, "count="),
        (lambda: interleave([]), ValueError, "empty"),
        (lambda: interleave(np.zeros((2, 3)), width=0), ValueError, "width"),
        (
            lambda: interleave(np.zeros((2, 3)), out=np.zeros((2, 3))),
            ValueError,
            r"\(2, 3\).*\(3, 2\)",
        ),
        (lambda: deinterleave(np.zeros((3, 2)), count=5), ValueError, "count is 5.*2"),
    ],
)
def test_errors_name_both_values(attempt, exception, message):
    with pytest.raises(exception, match=message):
        attempt()


@pytest.mark.parametrize(("width", "dtype"), [(3, "f4"), (4, "f8"), (16, "u1"), (5, "c16")])
def test_tiles_on_any_device(hetero_device, width, dtype):
    tile = kernels.tile_for(width, np.dtype(dtype).itemsize, 64)
    fields = any_bits((width, 2 * tile.length + 5), dtype)
    records, back = np.empty_like(fields.T, order="C"), np.empty_like(fields)
    kernels.tiles_to_records(*tile)[3 * tile.size](records, tuple(fields), ())
    kernels.tiles_from_records(*tile)[3 * tile.size](back, records)
    assert records.tobytes() == fields.T.tobytes() and back.tobytes() == fields.tobytes()


@pytest.mark.parametrize(("count", "width"), [(2, 1), (3, 4), (7, 1), (17, 20)])
def test_long_strided_fields_again_and_again(hetero_device, count, width):
    host = any_bits((count, 600_001), "f4")
    fields = [each[::-2] for each in ht.array(host)]
    for _ in range(3):
        records = interleave(fields, width=width)
    assert records.numpy()[:, :count].tobytes() == host[:, ::-2].T.tobytes()
    assert not records[:, count:].numpy().any()
    assert deinterleave(records, count=count).numpy().tobytes() == host[:, ::-2].tobytes()


def test_data_on_a_device_stays_there(other_device, monkeypatch):
    fields = ht.array(np.arange(54.0).reshape(18, 3), device=other_device)
    with monkeypatch.context() as patch:
        patch.setattr(state_of(other_device).stream.queue, "copy", None)
        back = deinterleave(interleave(fields, block=2), length=3)
    assert np.array_equal(back.numpy(), fields.numpy())


def test_too_many_fields_are_refused_at_once():
    nothing = np.zeros(0)
    for call in (
        lambda: ht.layout.interleave([nothing], width=2**40),
        lambda: ht.layout.interleave(nothing, count=2**40),
        lambda: ht.layout.deinterleave(nothing, count=2**40),
    ):
        with pytest.raises(ValueError, match="a record may have"):
            call()


def test_float64_may_be_partly_on_the_host(hetero_device):
    if not hetero_device.supports_float64:
        pytest.skip("it needs float64")
    x, host = ht.array([3.0, 2.0]), np.zeros((2, 2))
    assert ht.layout.interleave([x, np.ones(2)]).tolist() == [[3, 1], [2, 1]]
    assert ht.layout.interleave([x, x], out=host).tolist() == [[3, 3], [2, 2]]
    assert ht.layout.deinterleave(ht.array(host), out=host).tolist() == [[3, 2], [3, 2]]
