"""No AMD card is at hand, so the OpenCL C is compiled for three generations of them."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hetero.layout import kernels
from tests.compiler.test_vectors import generated
from tests.conformance.test_cases import every_case

PROCESSORS = ["gfx701", "gfx803", "gfx906"]
CLANG = shutil.which("clang-15")
LIBRARIES = next(Path("/usr/lib").glob("*/amdgcn/bitcode"), None)

pytestmark = pytest.mark.skipif(
    not (CLANG and LIBRARIES), reason="clang-15 and rocm-device-libs are not installed"
)


def assembly(source, processor):
    command = [CLANG, "-x", "cl", "-cl-std=CL1.2", "-target", "amdgcn-amd-amdhsa", "-O3", "-S"]
    command += [f"-mcpu={processor}", f"--rocm-device-lib-path={LIBRARIES}", "-o", "-", "-"]
    ended = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def figure(name, text):
    return int(re.search(rf"\.{name}: +(\d+)", text)[1])


@every_case
def test_conformance_kernels_compile(case):
    source = case.kernel[case.shape].source(*case.arguments, backend="opencl")
    for processor in PROCESSORS:
        assert f"{case.function.__name__}_kernel:" in assembly(source, processor)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize(("dtype", "width"), [("f8", 2), ("i4", 4)])
def test_rows_are_wide_accesses(processor, dtype, width):
    text = assembly(generated("source", dtype, width, "opencl"), processor)
    assert set(re.findall(r"(?:flat|global)_(?:load|store)_(\w+)", text)) == {"dwordx4"}


@pytest.mark.parametrize(
    ("dtype", "width"), [("u1", 3), ("i4", 4), ("f8", 2), ("f8", 4), ("f4", 16), ("c16", 16)]
)
def test_layout_kernels_fit(dtype, width):
    fields, records = np.zeros((width, 4096), dtype), np.zeros((4096, width), dtype)
    blocks, tile = records.reshape(-1, width, 32), kernels.tile_for(width, fields.itemsize, 256)
    launches = [
        (kernels.rows_to_records[4096], records, tuple(fields), ()),
        (kernels.rows_from_records[4096], fields, records),
        (kernels.tiles_to_records(*tile)[tile.size], records, tuple(fields), ()),
        (kernels.tiles_from_records(*tile)[tile.size], fields, records),
        (kernels.to_blocks[128, 32], blocks, tuple(fields), ()),
        (kernels.from_blocks[blocks.shape], fields, blocks),
    ]
    for launcher, *arguments in launches:
        source = launcher.source(*arguments, backend="opencl")
        for text in (assembly(source, processor) for processor in PROCESSORS):
            assert figure("private_segment_fixed_size", text) == 0
            assert figure("group_segment_fixed_size", text) <= 32 * 1024
            assert figure("kernarg_segment_size", text) <= 1024
            assert figure("max_flat_workgroup_size", text) <= 256
