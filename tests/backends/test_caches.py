"""Whether a result bypasses the cache depends on the processor."""

import pytest

from hetero.backends.cpu import caches


@pytest.mark.parametrize(
    ("model", "cores", "cache", "mebibytes"),
    [
        ("znver5", 2, "32768K\n", 8),
        ("znver5", 64, "32768K\n", 32),
        ("sapphirerapids", 16, "307200K\n", 32),
        ("apple-m1", 8, None, 32),
        ("skylake-avx512", 8, "33792K\n", 0),
        ("skylake-avx512", 48, "33792K\n", 32),
    ],
)
def test_the_largest_cached_result(model, cores, cache, mebibytes, monkeypatch, tmp_path):
    if cache:
        (tmp_path / "size").write_text(cache)
    monkeypatch.setattr(caches, "_LAST_LEVEL", tmp_path / "size")
    monkeypatch.setattr(caches.binding, "get_host_cpu_name", lambda: model)
    monkeypatch.setenv("HETERO_NUM_THREADS", str(cores))
    assert caches.largest_cached_bytes() == mebibytes * 2**20
