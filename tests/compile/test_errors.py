"""What a kernel that doesn't compile reports."""

import pickle

import pytest

import xbackend as xb

pytestmark = pytest.mark.shared_context

GOOD = "kernel void good(global int *out) { out[0] = 1; }\n"


@pytest.mark.shared_context(False)
def test_the_message_has_the_users_file_line_and_text(ctx, answer, tmp_path):
    (tmp_path / "a.h").write_text("// one\n// two\nint helper(void) { return in_header; }\n")
    main = tmp_path / "my kernels.cl"
    main.write_text(
        f'#include "a.h"\n{GOOD}kernel void first(global int *x) {{ *x = helper(); }}\n'
        "kernel void second(global int *x) {\n    x[0] = 41 + in_main;\n}\n"
    )
    program = ctx.program(main, defines={"A": 1, "B": 2})
    for name, place, line in (
        ("first", "a.h:3:", "return in_header;"),
        ("second", f"{main}:5:", "41 + in_main;"),
    ):
        with pytest.raises(xb.BuildError) as caught:
            answer(ctx, program[name])
        assert place in caught.value.log
        assert place in str(caught.value)
        assert str(caught.value).count(line) == 1
    assert pickle.loads(pickle.dumps(caught.value)).log == caught.value.log
    assert answer(ctx, program["good"])[0] == 1
    assert ctx.build_stats.failures == 2


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("kernel void k(global flaot *out) {}", "flaot"),
        ("typedef struct { flaot x; } S; typedef S T; kernel void k(global T *out) {}", "flaot"),
        ("kernel void j() { if (1) {\nkernel void k(global int *out) {}", "error"),
        ("this is not C", "this"),
        ("#error needs WIDTH\nkernel void k(global int *out) {}", "needs WIDTH"),
        ("int absent(void); kernel void k(global int *out) { *out = absent(); }", "absent"),
    ],
)
def test_errors_outside_a_body(ctx, answer, source, cause):
    with pytest.raises(xb.BuildError) as caught:
        answer(ctx, ctx.program(source)["k"])
    assert cause in caught.value.log


def test_a_bad_signature_harms_no_other_kernel(one, answer):
    assert answer(one, one.program("kernel void bad(global flaot *x) {}\n" + GOOD)["good"])[0] == 1


def test_a_bad_option_is_named(ctx, answer):
    with pytest.raises(xb.BuildError, match="-cl-no-such-option"):
        answer(ctx, ctx.program(GOOD, options=["-cl-no-such-option"])["good"])


@pytest.mark.shared_context(False)
def test_a_plugin_that_gives_no_log_gets_libclangs(one, answer, monkeypatch):
    def build(source, options):
        raise xb.BuildError("it failed")

    monkeypatch.setattr(one._engine.session, "build", build)
    source = "kernel void k(global int *x) {\n barrier(CLK_LOCAL_MEM_FENCE);\n *x = sin(M_PI_F) + oops; }"
    with pytest.raises(xb.BuildError, match=r"(?s)it failed\n<source>:3:.*oops.*\+ oops"):
        answer(one, one.program(source)["k"])


def test_warnings_are_silent_unless_they_are_made_errors(ctx, answer, capfd):
    source = f"#warning {id(ctx)} is noisy\n" + GOOD
    assert answer(ctx, ctx.program(source)["good"])[0] == 1
    assert capfd.readouterr() == ("", "")
    with pytest.raises(xb.BuildError, match="noisy"):
        ctx.program("int noisy(void) {} kernel void k() { noisy(); }", options="-Werror").build().wait()


@pytest.mark.shared_context(False)
def test_places_are_the_users_when_a_compiler_ignores_line_directives(one, answer, monkeypatch):
    session = one._engine.session
    real = session.build
    monkeypatch.setattr(session, "build", lambda text, options: real(text.replace("#line", "//"), options))
    program = one.program("kernel void k(global int *x) {\n *x = oops; }", defines={"A": 1})
    with pytest.raises(xb.BuildError, match=r"<source>:2:7"):
        answer(one, program["k"])
