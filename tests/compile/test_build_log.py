"""Reading the compiler's warnings."""

import pytest

import xbackend as xb

SOURCE = """kernel void quiet(global int *out) { out[0] = 1; }
kernel void noisy(global int *out) {
    char narrow = 1000;
    out[0] = narrow;
}"""


def test_the_log_has_the_users_file_and_line_after_a_cache_hit_too(selector, answer, tmp_path):
    (path := tmp_path / "my.cl").write_text(SOURCE)
    for _ in range(2):
        with xb.open(selector) as ctx:
            program = ctx.program(path, defines={"UNUSED": 1})
            assert answer(ctx, program["noisy"])[0] == -24
            assert f"{path}:3:" in program.build_log
            assert "warning" in program.build_log and "1000" in program.build_log
    assert ctx.build_stats.signature_hits == 1
    with pytest.raises(xb.ClosedError):
        program.build_log  # noqa: B018


def test_errors_are_in_the_log_and_not_raised(one):
    assert "<source>:1:" in one.program("kernel void k(global int *x) { *x = oops; }").build_log
    assert "absent.h" in one.program('#include "absent.h"').build_log


def test_a_driver_with_no_warnings_gets_libclangs(one, answer, monkeypatch):
    session = one._compiler._builder.session
    real = session.build
    monkeypatch.setattr(session, "build", lambda text, options: real(text, ["-w"]))
    assert "<source>:3:19: warning: implicit conversion" in one.program(SOURCE).build_log
    strict = one.program(SOURCE, options="-Werror")
    assert answer(one, strict["quiet"])[0] == 1
    with pytest.raises(xb.BuildError, match=r"(?s)<source>:3:19: error.*narrow = 1000"):
        answer(one, strict["noisy"])
