"""SPIR-V programs. spirv/kernels.cl says how the modules are made."""

from pathlib import Path

import numpy as np
import pytest

import xbackend as xb

FOLDER = Path(__file__).parent / "spirv"
TYPED, BARE = (FOLDER / "typed.spv").read_bytes(), (FOLDER / "bare.spv").read_bytes()
SETTING = np.dtype([("tag", "i1"), ("gain", "f4"), ("bias", "i2", 3)], align=True)


@pytest.fixture
def spirv(ctx, needs):
    needs(ctx, "spirv")
    return ctx


def test_signatures_equal_those_of_the_source(spirv):
    module, source = spirv.program_from_spirv(FOLDER / "typed.spv"), spirv.program(FOLDER / "kernels.cl")
    assert module.names == source.names
    for name in source.names:
        assert [(*p[:4], p.lanes) for p in module[name].params] == [
            (*p[:4], p.lanes) for p in source[name].params
        ]


@pytest.mark.parametrize(
    "data", [TYPED, np.frombuffer(BARE, "u4").byteswap()], ids=["typed", "bare, swapped"]
)
def test_kernels_run_from_one_build(spirv, data):
    program = spirv.program_from_spirv(data)
    x, y = spirv.to_device(np.arange(5, dtype="f4")), spirv.zeros(4, "f4")
    program["scale"](x[1:], y, 3, global_size=4)
    assert y.get().tolist() == [3, 6, 9, 12]
    table = np.array([(0, 2, [0, 0, 10]), (0, 100, [0, 0, 0])], SETTING)
    program["mixed"](y, table[0], (1, 2, 3, 4), spirv.to_device(table), global_size=1)
    assert y.get().tolist() == [112, 114, 116, 118]
    numbers = spirv.to_device(np.arange(8, dtype="i4"))
    program["reverse"](numbers, xb.Local(16), global_size=8)
    assert numbers.get().tolist() == [3, 2, 1, 0, 7, 6, 5, 4]
    program.build().wait()
    assert spirv.build_stats.builds == 1
    with pytest.raises(xb.Unsupported, match="picture"):
        program["sample"](None, numbers, global_size=1)
    with pytest.raises(xb.Unsupported, match="SPIR-V"):
        program.specialize(A=1)


def test_a_module_without_c_types_leaves_the_sign_open(spirv):
    params = spirv.program_from_spirv(BARE)["count"].params
    assert [(p.dtype, p.signless) for p in params] == [("i4", True), ("i4", True), ("u1", False)]
    count, unsigned, signed = (
        spirv.program_from_spirv(BARE)["count"],
        spirv.empty(2, "u4"),
        spirv.empty(2, "i4"),
    )
    for _ in range(2):
        count(signed, -5, 200, global_size=2)
        count(unsigned, 2**31, 200, global_size=2)
    assert (signed.get().tolist(), unsigned.get().tolist()) == ([-5, 195], [2**31, 2**31 + 200])


def test_damaged_modules_never_reach_the_driver(spirv):
    for data in (b"", b"kernel void k() {}"):
        with pytest.raises(xb.BuildError, match="magic"):
            spirv.program_from_spirv(data)
    for size in range(4, len(TYPED), 38):
        with pytest.raises(xb.BuildError, match="truncated"):
            spirv.program_from_spirv(TYPED[:size])
    with pytest.raises(xb.ArgumentError, match="bytes"):
        spirv.program_from_spirv("typed.spv")


def test_a_device_without_spirv_says_what_it_takes(ctx, needs):
    needs(ctx, without="spirv")
    with pytest.raises(xb.Unsupported, match="it takes OpenCL C") as caught:
        ctx.program_from_spirv(TYPED)
    assert all(d.selector in str(caught.value) for d in xb.devices("opencl") if "spirv" in d.capabilities)
