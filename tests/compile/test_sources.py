"""Files, includes, defines and options."""

import codecs
import os
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb

pytestmark = [pytest.mark.one_device, pytest.mark.shared_context]

HEADER = "// Größe\n#define STEP \\\n  2\n"
MAIN = '// Maß\n#include "step.h"\nkernel void k(global int *out) { out[get_global_id(0)] = STEP; } // end'
SAVED = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "latin-1": lambda text: text.encode("latin-1"),
    "windows-1252": lambda text: text.replace("// end", "// \u201cend\u201d \u2013 5 \u20ac").encode(
        "cp1252"
    ),
    "windows-1251": lambda text: text.replace("Größe", "шаг").replace("Maß", "мера").encode("cp1251"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "ends in ctrl-z": lambda text: text.encode() + b"\n\x1a",
}
USES_VALUE = "kernel void k(global int *out) { out[0] = VALUE; }\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_encodings(one, answer, tmp_path, save):
    (tmp_path / "step.h").write_bytes(save(HEADER))
    (tmp_path / "main.cl").write_bytes(save(MAIN))
    assert answer(one, one.program(tmp_path / "main.cl")["k"]) == [2] * 4


def test_awkward_folders(ctx, answer, tmp_path):
    main = write(tmp_path / 'it\'s a "földer" \\ -Dx $y', {"main.cl": MAIN, "step.h": "#include <far.h>"})
    write(tmp_path / "far away", {"far.h": HEADER})
    assert answer(ctx, ctx.program(main, include_dirs=[tmp_path / "far away"])["k"]) == [2] * 4


def test_guards_computed_includes_and_kernels_in_headers(ctx, answer, tmp_path):
    files = {
        "main.cl": """#include "lib/a.h"
            #include "lib/a.h"
            #include "lib/../lib/once.h"
            #ifdef cl_no_such_extension
            #include "absent.h"
            #endif
            // #include "absent.h"
            #define NAME "twice.h"
            #define K k1
            #include NAME
            #undef K
            #define K k2
            #include NAME""",
        "lib/a.h": '#ifndef A_H\n#define A_H\n#include "b.h"\nint a(void) { return b() + 1; }\n#endif',
        "lib/b.h": '#ifndef B_H\n#define B_H\n#include "a.h"\n#include "once.h"\n'
        "int b(void) { return c(); }\n#endif",
        "lib/once.h": "#pragma once\nint c(void) { return 4; }",
        "twice.h": """#if __has_include("lib/a.h") && !__has_include("absent.h") && __OPENCL_VERSION__
            kernel void K(global int *out) { out[0] = a(); }
            #endif""",
    }
    program = ctx.program(write(tmp_path, files))
    assert program.names == ("k1", "k2")
    assert answer(ctx, program["k2"])[0] == 5


def test_a_missing_file_a_folder_and_a_pipe(one, tmp_path):
    os.mkfifo(tmp_path / "pipe.cl")
    for name, cause in {
        "absent.cl": "No such file",
        ".": "not a regular file",
        "pipe.cl": "not a regular",
    }.items():
        with pytest.raises(xb.BuildError, match=cause):
            one.program(tmp_path / name)
    with pytest.raises(xb.BuildError, match=r"pipe\.cl.*not a regular"):
        one.program('#include "pipe.cl"\nkernel void k() {}', include_dirs=tmp_path)["k"](global_size=1)


def test_a_missing_include_names_its_place_and_the_folders(one, tmp_path):
    main = write(tmp_path, {"main.cl": '#include "a.h"', "a.h": '\n#include "absent.h"'})
    with pytest.raises(xb.BuildError, match=rf"(?s)a\.h:2:.*absent\.h.*searched {tmp_path}"):
        one.program(main)["k"]


def test_text_does_not_include_from_the_working_directory(one, tmp_path, monkeypatch):
    write(tmp_path, {"step.h": HEADER})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(xb.BuildError, match=r"(?s)<source>:2:.*step\.h.*include_dirs"):
        one.program(MAIN).build().wait()
    program = one.program(MAIN, include_dirs=["."])
    monkeypatch.chdir("/")
    assert program.names == ("k",)


def test_an_include_cycle_is_named(one, tmp_path):
    files = {"main.cl": '#include "a.h"', "a.h": '#include "b.h"\n#include "b.h"', "b.h": '#include "a.h"'}
    with pytest.raises(xb.BuildError, match=r"cycle: \S+a\.h -> \S+b\.h -> \S+a\.h;"):
        one.program(write(tmp_path, files))["k"]


def test_what_is_not_source_is_refused(one, tmp_path):
    with open(tmp_path / "huge.cl", "wb") as file:
        file.truncate(1 << 36)
    for huge in (tmp_path / "huge.cl", " " * ((64 << 20) + 1)):
        with pytest.raises(xb.BuildError, match="64 MiB"):
            one.program(huge)
    with pytest.raises(xb.BuildError, match="program_from_spirv"):
        one.program(Path(__file__).parent / "spirv" / "bare.spv")
    with pytest.raises(xb.BuildError, match=r"pass Path\('kernels/blur.cl'\)"):
        one.program("kernels/blur.cl")["blur"]


def test_defines_stay_text(ctx):
    defines = {
        "WORDS": '"a  b\\" -Dc // d"',
        "SUM": "1 + // one\n 2 /* two */ \\",
        "TWICE(x)": "(2 * (x))",
        "T": np.int16,
        "YES": True,
        "LEAST": -(2**63),
        "TENTH": np.float32(0.1),
        "FAR": float("-inf"),
    }
    values = "sizeof(WORDS), TWICE(SUM), sizeof(T), YES, LEAST, TENTH == 0.1f, FAR < -FLT_MAX, OPTION, FLAG"
    source = f"kernel void k(global long *out) {{ long v[] = {{{values}, __LINE__}};"
    source += "out[get_global_id(0)] = v[get_global_id(0)]; }"
    out = ctx.empty(10, "i8")
    ctx.program(source, defines=defines, options="-D 'OPTION=3 + 4' -DFLAG -cl-mad-enable")["k"](
        out, global_size=10
    )
    assert out.get().tolist() == [15, 6, 2, 1, -(2**63), 1, 1, 7, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"source": b"kernel void k() {}"}, "bytes"),
        ({"defines": ["A"]}, "list"),
        ({"defines": {"A B": 1}}, "A B"),
        ({"defines": {"A": [1]}}, "A must be"),
        ({"defines": {"A": 2**64}}, "fits no"),
        ({"defines": {"A": "1 /* open"}}, "never ends"),
        ({"include_dirs": [3]}, "include_dirs"),
        ({"options": ["-I"]}, "needs a value"),
        ({"options": [None]}, "options"),
        ({"options": "-DA='"}, "quotation"),
        ({"options": "-DA='4'"}, "ambiguous"),
    ],
)
def test_bad_arguments(one, arguments, cause):
    with pytest.raises(xb.ArgumentError, match=cause):
        one.program(**{"source": USES_VALUE} | arguments)


def test_a_changed_or_newly_shadowed_header_is_noticed(selector, answer, tmp_path):
    main = write(tmp_path, {"main.cl": '#include "a.h"\n' + USES_VALUE, "far/a.h": "#include <b.h>"})
    for value, name in enumerate(["far/b.h", "far/b.h", "b.h"], start=1):
        header = write(tmp_path, {name: f"#define VALUE {value}"})
        os.utime(header, (0, 0))
        with xb.open(selector) as ctx:
            assert answer(ctx, ctx.program(main, include_dirs=[tmp_path / "far"])["k"])[0] == value
