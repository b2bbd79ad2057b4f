"""Generated sources must mean to us what they mean to the driver, when it gets them untouched.

XBACKEND_TEST_SEEDS=100 tries more of them.
"""

import os
import random
import re

import numpy as np
import pytest

from xbackend._build.reader import ask_driver
from xbackend._lang.opencl_c import standard
from xbackend.plugin import Fault

pytestmark = pytest.mark.shared_context

SEEDS = range(int(os.environ.get("XBACKEND_TEST_SEEDS", "2")))
VERSIONS = ([], ["-cl-std=CL2.0"], ["-cl-std=CL1.2", "-cl-fast-relaxed-math"], ["-cl-std=CL3.0"])
NUMBERS = ("char", "short", "int", "long", "uchar", "ushort", "uint", "ulong", "float", "double")
INTEGER_MACROS = """
    CHAR_BIT CHAR_MAX SHRT_MIN INT_MAX UINT_MAX LONG_MIN FLT_DIG FLT_MANT_DIG DBL_MAX_EXP FLT_RADIX HALF_DIG
    __OPENCL_VERSION__ __OPENCL_C_VERSION__ CL_VERSION_1_2 CL_VERSION_2_0 __ENDIAN_LITTLE__ __IMAGE_SUPPORT__
    __FAST_RELAXED_MATH__ __clang_major__ __SIZEOF_POINTER__ __STDC_VERSION__ cl_khr_fp64 cl_khr_fp16
    cl_intel_subgroups __opencl_c_generic_address_space __x86_64__ __SPIR__ CLK_sRGB NEVER_DEFINED __LINE__
""".split()  # noqa: SIM905
OTHER_MACROS = """
    DBL_MAX M_PI M_PI_F M_PI_H NULL NAN MAXFLOAT kernel_exec as_float ATOMIC_VAR_INIT __has_include
    __has_builtin FP_FAST_FMAF POCL_DEVICE_ADDRESS_BITS sin inline
""".split()  # noqa: SIM905
PRELUDE = """
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define TEXT(x) #x
#define HAS(header) __has_include(header)
#define PRESENT "once.h"
#define ABSENT <absent.h>
#define HAS_EXTENSION(name) defined(cl_khr_##name)
"""


class Directives:
    """A source whose types and values each hang on a tree of conditions and includes."""

    def __init__(self, seed, folder, integers):
        self.random, self.folder, self.integers = random.Random(seed), folder, integers
        self.headers = 0
        for each in ("near", "far"):
            (folder / each).mkdir()
        (folder / "near" / "once.h").write_text("#pragma once\ntypedef struct { int once; } Once;")
        (folder / "near" / "next.h").write_text("#include_next <next.h>")
        (folder / "far" / "next.h").write_text("#undef AGAIN\n#if ROUND & 1\n#define AGAIN 1\n#endif")

    def source(self, count):
        choices = "".join(f"#undef ROUND\n#define ROUND {i}\n{self.choice(i, 3)}" for i in range(count))
        params = "".join(f", T{i} a{i}" for i in range(count))
        body = "".join(f"*out++ = sizeof(T{i}); *out++ = V{i}; *out++ = (T{i})-1 < 0;" for i in range(count))
        return f"{PRELUDE}{choices}kernel void k(global long *out{params}) {{ {body} *out = __LINE__; }}"

    def choice(self, i, depth):
        pick = self.random.choice
        if not depth or self.random.random() < 0.15:
            return f"typedef {pick(NUMBERS)} T{i}; enum {{ V{i} = __LINE__ }};{self.noise()}\n"
        first, second, third = (self.choice(i, depth - 1) for _ in range(3))
        line, name = self.directive, pick(INTEGER_MACROS[:-1] + OTHER_MACROS)
        otherwise = f"{line('else')}{second}{line('endif')}"
        match self.random.randrange(7):
            case 0:
                return f"{line(pick(['ifdef', 'ifndef']), name)}{first}{otherwise}"
            case 1 if name not in ("sin", "inline"):  # a fallback
                return f"{line('ifndef', name)}{line('define', name + ' 3')}{first}{otherwise}"
            case 2:
                otherwise = line("elif", self.condition()) + third + otherwise
            case 3:
                return self.include(first)
            case 4:
                return f"{line('include', pick(['PRESENT', '<next.h>', '<../near/once.h>']))}{first}"
            case 5:
                return line("line", pick(["500", "FLT_DIG", '70 "elsewhere.cl"'])) + first
        return f"{line('if', self.condition())}{first}{otherwise}"

    def include(self, text):
        self.headers += 1
        name = f"h{self.headers}.h"
        if self.random.random() < 0.5:
            text = f"#ifndef H{self.headers}\n#define H{self.headers}\n#include <{name}>\n{text}#endif"
        (self.folder / self.random.choice(["near", "far"]) / name).write_text(text.rstrip("\n"))
        return self.directive("include", self.random.choice([f'"{name}"', f"<{name}>", f"TEXT({name})"]))

    def condition(self):
        pick = self.random.choice
        return pick(
            [
                f"defined({pick(INTEGER_MACROS + OTHER_MACROS)})",
                f"!defined {pick(OTHER_MACROS)} || {pick(self.integers)} % 3 == 1",
                f"{pick(self.integers)} {pick(['<', '>='])} {pick([*self.integers, '1', '200'])}",
                f"JOIN(cl_khr_, {pick(['fp64', 'fp16', 'icd', 'byte_addressable_store'])})",
                f"HAS_EXTENSION({pick(['fp16', 'none', 'global_int32_base_atomics'])})",
                f"{pick(['HAS', '__has_include'])}({pick(['PRESENT', 'ABSENT', '<next.h>', 'TEXT(h3.h)'])})",
                f"__has_builtin(__builtin_{pick(['clz', 'elementwise_log', 'popcountg'])})",
                pick(["AGAIN", "'#' == 35", "-1 < 0u", "true", "__has_c_attribute(none)", "__COUNTER__ % 2"]),
            ]
        )

    def directive(self, name, rest=""):
        pick = self.random.choice
        if self.random.random() < 0.2:
            name = f"{name[0]}\\\n{name[1:]}"
        start = pick(["#", "#", "#", "  # ", "%:", "??=", "/* two\nlines */ #", "#/**/", "\f#\\\n"])
        end = pick(["", "", " // it's /* open", " /* two\n#endif */", " \\\n", " // \\\n#else"])
        return f"{start}{name}{pick([' ', '/**/'])}{rest}{end}\n"

    def noise(self):
        return self.random.choice(
            ["", "", "\n#", "\n#if 0\nit's /* \"\n#else\n#endif", "/\\\n* \n#else\n*\\\n/", "// ??/\n#endif"]
        )


def spellings(ctx, names, options=()):
    """What the driver expands each macro to."""
    return ask_driver(ctx._compiler._builder.session, names, ["-w", *options])


def run_untouched(ctx, text, options, out, *values):
    import pyopencl as cl

    (device,) = {d for p in cl.get_platforms() for d in p.get_devices() if d.name.strip() == ctx.device.name}
    context = cl.Context([device])
    program = cl._cl._Program(context, text)
    program.build(" ".join(["-w", *options]).encode(), [device])
    queue, memory = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, out.nbytes)
    cl.Kernel(program, "k")(queue, (1,), None, memory, *values)
    cl.enqueue_copy(queue, out, memory)
    return out


@pytest.mark.one_device_per_backend
@pytest.mark.backend("opencl")
@pytest.mark.filterwarnings("ignore:Non-empty compiler output")
@pytest.mark.parametrize("seed", SEEDS)
def test_directives(ctx, seed, tmp_path):
    count = 40
    version = VERSIONS[seed % len(VERSIONS)]
    macros = spellings(ctx, INTEGER_MACROS[:-1], version)
    print("the driver's macros:", macros)
    # A driver's own preprocessor can't evaluate one with a cast, such as NVIDIA's LONG_MIN.
    integers = [name for name in INTEGER_MACROS if not re.search(r"\([a-z ]+\)", macros.get(name) or "")]
    text = Directives(seed, tmp_path, integers).source(count)
    options = [*version, f"-I{tmp_path / 'near'}", f"-I{tmp_path / 'far'}"]
    kernel, out = ctx.program(text, options=options)["k"], ctx.zeros(3 * count + 1, "i8")
    dtypes = [param.dtype for param in kernel.params[1:]]
    values = [dtype.type(0) for dtype in dtypes]
    kernel(out, *values, global_size=1)
    expected = run_untouched(ctx, text, options, np.zeros(out.size, "i8"), *values)
    assert out.get().tolist() == expected.tolist()
    assert [dtype.itemsize for dtype in dtypes] == expected[:-1:3].tolist()
    assert [dtype.kind != "u" for dtype in dtypes] == expected[2::3].tolist()


def generate_structs(seed, count):
    """The declarations, and for each struct the paths to its members."""
    chance = random.Random(seed)
    pick, lines, paths = chance.choice, ["typedef enum { NO, YES } Flag;"], {}
    simple = ["Flag"]
    for i in range(12):
        name = pick(NUMBERS) + pick(["", "", "2", "3", "4", "8", "16"])
        lines.append(f"typedef {name} A{i} __attribute__((aligned({pick([1, 2, 4, 16, 64])})));")
        simple += name, name
    for i in range(count):
        fields, paths[f"S{i}"] = [], []
        for field in "abcde"[: chance.randint(1, 5)]:
            inner = pick([*simple, *simple, *(f"A{j}" for j in range(12)), *list(paths)[:-1][:8]])
            lengths = ["", "", "[3]", "[2][CHAR_BIT / 4]", "[FLT_DIG]", "[__OPENCL_C_VERSION__ / 100]"]
            length = "" if inner[0] == "A" else pick(lengths)
            attribute = pick(["", "", "", "", " __attribute__((aligned(8)))", " __attribute__((packed))"])
            declaration = f"{inner} {field}{length}{attribute};"
            fields.append(pick([declaration] * 5 + [f"union {{ {declaration} short {field}2; }};"]))
            paths[f"S{i}"] += [(field,)] + [(field, *rest) for rest in paths.get(inner, ()) if not length]
        before = pick(["", "", "", "__attribute__((packed))", "__attribute__((aligned(32)))"])
        declaration = f"typedef {pick(['struct'] * 5 + ['union'])} {before} {{ {' '.join(fields)} }} S{i};"
        lines.append(pick([declaration] * 5 + [f"#pragma pack(push, 2)\n{declaration}\n#pragma pack(pop)"]))
    return "\n".join(lines), paths


@pytest.mark.parametrize("seed", SEEDS)
def test_layouts(ctx, seed):
    declarations, paths = generate_structs(seed, 16)
    paths |= {f"A{i}": [] for i in range(12)}
    head = f"{declarations}\nkernel void k(global long *out, {', '.join(f'global {t} *p{t}' for t in paths)})"
    questions, ours = [], []
    for name, param in zip(paths, ctx.program(head + "{}")["k"].params[1:], strict=True):
        questions += f"sizeof({name})", f"__alignof__({name})"
        ours += param.dtype.itemsize * {3: 4}.get(param.lanes, param.lanes), param.alignment
        for path in paths[name]:
            dtype, offset = param.dtype, 0
            for field in path:
                dtype, offset = dtype[field], offset + dtype.fields[field][1]
            questions += f"__builtin_offsetof({name}, {'.'.join(path)})", f"sizeof p{name}->{'.'.join(path)}"
            ours += offset, dtype.itemsize
    out = ctx.zeros(len(questions), "i8")
    kernel = ctx.program(f"{head} {{ {''.join(f'*out++ = {each};' for each in questions)} }}")["k"]
    kernel(out, *[None] * len(paths), global_size=1)
    theirs = dict(zip(questions, out.get().tolist(), strict=True))
    if Fault.LOWERED_ALIGNMENT in ctx._engine.info.faults:  # a number then needs its usual alignment too
        for i in range(12):
            theirs[f"__alignof__(A{i})"] = max(theirs[f"__alignof__(A{i})"], theirs[f"sizeof(A{i})"])
    assert dict(zip(questions, ours, strict=True)) == theirs


def test_the_specifications_constants_have_the_drivers_values(ctx):
    """It leaves the values of `CLK_` names to the driver. A macro that the driver lacks can't disagree."""
    lines = [line.split(maxsplit=2)[1:] for line in standard.definitions(120).splitlines()]
    ours = {name: value for name, value in lines if not re.search(r"\(|^NAN$|^CLK_", name)}
    if "cl_khr_fp16" not in ctx.device.extensions:
        ours = {name: value for name, value in ours.items() if not re.search("^HALF_|_H$", name)}
    theirs = {name: value for name, value in spellings(ctx, list(ours)).items() if value is not None}
    assert len(theirs) > len(ours) / 2, f"the driver lacks {sorted(ours.keys() - theirs.keys())}"
    checks = "".join(f"*out++ = {name} == ({ours[name]});\n" for name in theirs)
    pragma = "#ifdef cl_khr_fp16\n#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n#endif\n"
    out = ctx.zeros(len(theirs), "i4")
    ctx.program(f"{pragma}kernel void k(global int *out) {{\n{checks}}}")["k"](out, global_size=1)
    differing = [name for name, same in zip(theirs, out.get(), strict=True) if not same]
    assert not differing, [f"{name} is {theirs[name]}, not {ours[name]}" for name in differing]
