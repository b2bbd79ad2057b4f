"""SPIR-V programs. Each source in spirv/ says how the modules are made."""

import array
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

    def facts(param):  # SPIR-V has no names for members
        layout = [field[:2] for field in param.dtype.fields.values()] if param.struct else param.dtype
        return param.name, param.space, layout, param.access, param.lanes, param.alignment

    for name in source.names:
        assert list(map(facts, module[name].params)) == list(map(facts, source[name].params))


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
    assert program["sample"].params[0].image_ndim == 2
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


@pytest.mark.parametrize("kind", ["bare", "typed"])
def test_opaque_pointers(spirv, kind):
    program, x = spirv.program_from_spirv(FOLDER / f"current_{kind}.spv"), spirv.zeros(4, "f4")
    program["widened"](x, global_size=1)
    program["third"](x, global_size=1)
    assert x.get().tolist() == [2, 2, 7, 2]
    marks = spirv.zeros(1, {"names": ["tag", "at"], "formats": ["i2", "2f4"], "offsets": [0, 8]})
    program["move"](marks, global_size=1)
    program["tag"](marks, global_size=1)
    assert (marks.get()["tag"].tolist(), marks.get()["at"].tolist()) == ([3], [[5, 5]])
    misfits = {"tag": "i2,2f4,V6"} | ({"third": "i4", "move": "i8,f8"} if kind == "typed" else {})
    for name, wrong in misfits.items():
        with pytest.raises(xb.ArgumentError):
            program[name](spirv.zeros(4, wrong), global_size=1)
    with pytest.raises(xb.ArgumentError, match="multiple of 4"):
        program["third"](spirv.zeros(20, "u1")[1:17].view("f4"), global_size=1)


def test_a_guessed_type_may_be_that_of_a_first_member(spirv):
    program = spirv.program_from_spirv(FOLDER / "current_bare.spv")
    mark = spirv.zeros(1, "i2,V6,2f4")
    program["first"](mark, global_size=1)
    assert mark.get()["f0"][0] == 4
    program["follow"](spirv.zeros(1, "u8,i4,V4"), global_size=0)
    for name, wrong in (("first", "f4,V4,2f4"), ("first", "f4"), ("widened", "4f4,4i4")):
        with pytest.raises(xb.ArgumentError):
            program[name](spirv.zeros(4, wrong), global_size=1)


def test_local_arrays_are_counted_for_their_own_kernel(spirv):
    program = spirv.program_from_spirv(FOLDER / "current_bare.spv")
    assert [program[name]._code.static_local_bytes for name in ("tiles", "where")] == [1220, 0]


def module_with(types, pointee):
    """One kernel `k(global T *)`. Type 2 is int and 3 is the constant 1."""
    instructions = [(14, 2, 2), (15, 6, 9000, ord("k")), (19, 1), (21, 2, 32, 0), (43, 2, 3, 1), *types]
    instructions += [(32, 8000, 5, pointee), (54, 1, 9000, 0, 9001), (55, 8000, 9002), (56,)]
    words = [word for op, *rest in instructions for word in ((len(rest) + 1) << 16 | op, *rest)]
    return array.array("I", [0x07230203, 0x10000, 0, 10000, 0, *words])


def test_cyclic_and_deep_types(spirv):
    for cycle in ([(28, 10, 11, 3), (28, 11, 10, 3)], [(30, 10, 2, 10)]):
        with pytest.raises(xb.BuildError, match="damaged"):
            spirv.program_from_spirv(module_with(cycle, 10))

    def nested(op, depth, *more):
        inners = [2, *range(10, 9 + depth)]
        types = [(op, 10 + i, inner, *(each or inner for each in more)) for i, inner in enumerate(inners)]
        return spirv.program_from_spirv(module_with(types, 9 + depth))["k"]

    assert nested(30, 26, None).params[0].dtype == f"V{4 << 26}"
    for kernel, cause in (
        (nested(30, 60, None), "2 GiB"),
        (nested(30, 3000), "100 deep"),
        (nested(28, 3000, 3), "100 deep"),
    ):
        with pytest.raises(xb.Unsupported, match=cause):
            kernel(None, global_size=1)
