"""Records, vectors and alignments are checked against the device's layout."""

import numpy as np
import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

SOURCE = """
typedef enum { OFF, ON } Flag;
typedef struct { int id; float2 at; short tag; } Inner;
typedef struct { char name[3]; Inner pair[2]; float3 speed; Flag flag; union { float f; uchar b; }; } Body;
kernel void last(global float *out, global const Body *many, Body one) {
    *out = many[1].pair[1].at.y + one.speed.z;
}
kernel void inner(global Inner *many, Inner one) { many[0] = one; }
kernel void points(global float3 *p) { p[0].z = 1; }
"""


def record(size, **fields):
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size})


INNER = record(24, id=("i4", 0), at=("2f4", 8), tag=("i2", 16))
FITTING = {
    "other names and grouping": record(24, a=("i4", 0), x=("f4", 8), y=("f4", 12), b=("i2", 16)),
    "complex": record(24, a=("i4", 0), at=("c8", 8), b=("i2", 16)),
    "padding spelled out": np.dtype("i4,f4,2f4,i2,6u1"),
    "out of order": record(24, tag=("i2", 16), id=("i4", 0), at=("2f4", 8)),
    "a member as raw bytes": np.dtype("i4,V4,V8,i2,V6"),
    "raw": np.dtype("V24"),
    "no fields": np.dtype({"names": [], "formats": [], "itemsize": 24}),
    "one array of bytes": np.dtype([("bytes", "u1", 24)]),
}
MISFITS = {
    "starts in the padding before at": np.dtype("i4,2f4,f4,i2,6u1"),
    "no float32 at byte 12, where the device has at": np.dtype("i4,f4,f4,V4,i2,6u1"),
    "no int32 at byte 0, where the device has id": np.dtype("u4,f4,2f4,i2,6u1"),
    "no int16 at byte 16, where the device has tag": record(24, a=("i4", 0), at=("2f4", 8)),
    "no float32 at byte 8": np.dtype("i4,f4,f8,i2,6u1"),
    "byte 0 has another byte order": INNER.newbyteorder(),
    "has 14 bytes, not 24": np.dtype("i4,2f4,i2"),
}


def test_a_parameters_dtype_makes_its_arguments(selector):
    for _ in ("read", "from the cache"):
        with xb.open(selector) as ctx:
            kernel, out = ctx.program(SOURCE)["last"], ctx.zeros(1, "f4")
            bodies = np.zeros(2, kernel.params[1].dtype)
            assert bodies.dtype.names == ("name", "pair", "speed", "flag", "f", "b")
            assert bodies.dtype["pair"].base == INNER
            bodies["pair"]["at"][1, 1, 1], bodies["speed"][0, 2] = 40, 2
            many = ctx.to_device(bodies)
            kernel(out, many, bodies[0], global_size=1)
            assert out.get()[0] == 42
            assert many.get()["speed"][0, 2] == 2
    assert ctx.build_stats.signature_hits == 1


def test_records_are_compared_number_by_number(one):
    kernel, good = one.program(SOURCE)["inner"], np.array((1, (2, 3), 4), INNER)
    for dtype in FITTING.values():
        many = one.zeros(1, dtype)
        kernel(many, np.frombuffer(good.tobytes(), dtype)[0], global_size=1)
        assert many.view(INNER).get()["at"].tolist() == [[2, 3]]
    kernel(many, good.tobytes(), global_size=1)
    for reason, dtype in MISFITS.items():
        for args in ((one.zeros(1, dtype), good), (many, np.zeros((), dtype))):
            with pytest.raises(xb.ArgumentError, match=reason) as caught:
                kernel(*args, global_size=1)
            assert f"np.{INNER!r}" in str(caught.value)


def test_unions_enums_text_and_the_fourth_lane_leave_a_choice(one):
    kernel, out = one.program(SOURCE)["last"], one.zeros(1, "f4")
    fields = {"name": ("S3", 0), "pair": ((INNER, 2), 8), "speed": ("3f4", 64), "flag": ("u4", 80)}

    def call(**changes):
        kernel(out, one.zeros(2, record(96, **fields | changes)), bytes(96), global_size=1)

    call(either=("f4", 84))
    call(either=("u1", 84), lane=("i4", 76))
    with pytest.raises(xb.ArgumentError, match="byte 84"):
        call(either=("i4", 84))
    with pytest.raises(xb.ArgumentError, match=r"byte 32, where the device has pair\.id"):
        call(pair=(INNER, 8))


def test_a_complex_number_needs_two_floats(one):
    kernel = one.program("typedef struct { int a, b; } P; kernel void k(global P *many, P one) {}")["k"]
    for args in ((one.zeros(1, "c8"), bytes(8)), (None, 1j), (None, np.complex64(1))):
        with pytest.raises(xb.ArgumentError, match="no int32 at byte 0"):
            kernel(*args, global_size=1)


@pytest.mark.one_device
def test_rows_of_three_are_no_vectors_of_three(ctx):
    kernel = ctx.program(SOURCE)["points"]
    for shape, dtype in (((3, 4), "f4"), (12, "f4"), (3, "f4,f4,f4,f4"), (3, record(16, p=("3f4", 0)))):
        points = ctx.zeros(shape, dtype)
        kernel(points, global_size=1)
        assert points.get().view("f4").flat[2] == 1
    for shape, dtype in (((4, 3), "f4"), ((2, 2, 3), "f4"), (9, "f4"), (4, "3f4"), (4, "f4,f4,f4")):
        with pytest.raises(xb.ArgumentError, match=r"room of four|12 bytes, not 16"):
            kernel(ctx.zeros(shape, dtype), global_size=1)


def test_alignment_on_a_typedef_counts_both_ways(ctx):
    program = ctx.program("""
        typedef float4 loose __attribute__((aligned(4)));
        typedef float strict __attribute__((aligned(64)));
        typedef global strict *pointer;
        kernel void less(global loose *x) { x[0] += 1; }
        kernel void more(pointer x) { x[0] = 5; }
    """)
    x = ctx.zeros(20, "f4")
    if ctx.device.backend == "cuda":  # its compiler would load all 16 bytes at once, and fault
        with pytest.raises(xb.ArgumentError, match="multiple of 16"):
            program["less"](x[1:5], global_size=1)
        return
    program["less"](x[1:5], global_size=1)
    program["more"](x[16:], global_size=1)
    assert x.get()[[0, 1, 4, 5, 16]].tolist() == [0, 1, 1, 0, 5]
    with pytest.raises(xb.ArgumentError, match="multiple of 64"):
        program["more"](x[4:], global_size=1)


def test_nested_structs_have_limits_and_no_exponential_cost(one):
    def nested(depth, members):
        levels = "".join(f"typedef struct {{ S{i} {members}; }} S{i + 1};" for i in range(depth))
        return one.program(f"typedef char S0; {levels} kernel void k(global S{depth} *p) {{}}")["k"]

    assert nested(30, "a, b").params[0].dtype == f"V{1 << 30}"
    assert nested(100, "a").params[0].dtype.names == ("a",)
    with pytest.raises(xb.ArgumentError, match="more than 4096 members"):
        nested(13, "a, b")(one.zeros(1, [("a", "i1", 1 << 13)]), global_size=1)
    for kernel, cause in (
        (nested(40, "a, b"), "2 GiB"),
        (nested(101, "a"), "100 deep"),
        (nested(1500, "a"), "100 deep"),
    ):
        with pytest.raises(xb.Unsupported, match=cause):
            kernel(None, global_size=1)


def test_a_kernels_own_local_arrays_must_fit(ctx, answer):
    program = ctx.program(
        """
        typedef local int Half[ROOM / 8 + 1];
        #define USE(t) t[get_global_id(0)] = 1; out[get_global_id(0)] += t[get_global_id(0)];
        kernel void fits(global int *out) { Half a; USE(a) }
        kernel void twice(global int *out) { Half a, b; USE(a) USE(b) }
        kernel void calls(global int *out) { Half a; USE(a) fits(out + get_group_id(1)); }
        kernel void more(global int *out, local int *b) { Half a; USE(a) USE(b) }""",
        defines={"ROOM": ctx.device.local_memory},
    )
    assert answer(ctx, program["fits"]) == [1] * 4
    for name, *args in (["twice"], ["calls"], ["more", xb.Local(ctx.device.local_memory // 2)]):
        with pytest.raises(xb.Error, match=str(ctx.device.local_memory)):
            answer(ctx, program[name], *args)
