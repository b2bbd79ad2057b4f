"""`ctx.program` with the same arguments again."""

import gc
import os
import weakref

import pytest

from xbackend._api import program as programs
from xbackend._lang.opencl_c import files

SOURCE = "kernel void k(global int *out) { out[0] = VALUE; }"


def test_the_same_arguments_give_the_same_kernel(one, answer, tmp_path):
    (path := tmp_path / "k.cl").write_text(SOURCE)
    for get in (
        lambda value: one.program(f"{SOURCE} ", defines={"VALUE": value}),
        lambda value: one.program(path, options=[f"-DVALUE={value}"]),
        lambda value: one.program(SOURCE).specialize(VALUE=value),
    ):
        kernels = [get(value)["k"] for value in (1, 2)]
        before = one.build_stats
        assert [get(value)["k"] for value in (1, 2)] == kernels
        assert one.build_stats == before
        assert [answer(one, kernel)[0] for kernel in kernels] == [1, 2]


@pytest.mark.parametrize("settled", [0, files._SETTLED_NS], ids=["old files", "fresh files"])
def test_a_changed_file_is_noticed(one, answer, tmp_path, monkeypatch, settled):
    monkeypatch.setattr(files, "_SETTLED_NS", settled)
    (far := tmp_path / "far").mkdir()
    (main := tmp_path / "main.cl").write_text(f'#include "a.h"\n{SOURCE}')
    for value, (path, text) in enumerate(
        [
            (far / "a.h", "#define VALUE 1"),
            (far / "a.h", "#define VALUE 2"),
            (tmp_path / "a.h", "#define VALUE 3"),
            (main, SOURCE.replace("VALUE", "4")),
        ],
        start=1,
    ):
        path.write_text(text)
        os.utime(path, (0, 0))
        assert answer(one, one.program(main, include_dirs=[far])["k"])[0] == value
        assert answer(one, one.program(main, include_dirs=[far]).specialize()["k"])[0] == value


@pytest.mark.parametrize(("limit", "value"), [("_MOST_PROGRAMS", 3), ("_MOST_CHARACTERS", 300)])
def test_old_programs_are_forgotten(one, monkeypatch, limit, value):
    monkeypatch.setattr(programs, limit, value)
    kernels = [weakref.ref(one.program(SOURCE, defines={"VALUE": n})["k"]) for n in range(8)]
    gc.collect()
    assert [each() is not None for each in kernels] == [False] * 5 + [True] * 3


def test_ipython_completes_the_names_of_kernels(one):
    assert one.program(f"{SOURCE} kernel void j() {{}}")._ipython_key_completions_() == ("k", "j")
    assert one.program('#include "absent.h"')._ipython_key_completions_() == ()
    assert one.build_stats.builds == 0
