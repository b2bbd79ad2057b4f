"""Reproducers, on Intel's runtime with faults planted below the ICD loader."""

import random
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from icd import FAULTS, INTEL, build_program, run_program

from xbackend_conformance import record
from xbackend_conformance.opencl._constants import VALUES
from xbackend_conformance.opencl.reproducer import CReproducer
from xbackend_conformance.opencl.reproducer._loops import fold
from xbackend_conformance.opencl.reproducer._text import block
from xbackend_conformance.record._contents import capture
from xbackend_conformance.record.steps import MAIN, Call, Entry, Expect, Name, Noise, Op, Opaque, Repeat
from xbackend_conformance.report.report import read_report

# A callback, a thread, a shrunk graph, a direct C call, a hang and a crash; and what each prints.
SAMPLE = {
    "calls_back_twice": "got: callback_1.count is 2",
    "finish_only_flushes": "got: thread_1.done is 1",
    "kernels_ignore_other_queues": r"got: (byte|the) \d+",
    "rect_drops_a_row": r"got: (byte|the) \d+",
    "wait_for_a_marker_hangs": "got: a hang",
    "pattern_of_16_crashes": "got: the signal 11",
}


def known(*ids):
    """Return the options that make these known faults, which spares each the new workers of its retries."""
    outcomes = '["fail", "hang", "crash"]'
    Path("e").write_text(
        f'format = 1\n[[expect]]\nid = {list(ids)}\noutcome = {outcomes}\nreason = "planted"'
    )
    return ["--expect", "e"]


def test_each_program_shows_its_fault_and_passes_without_it(suite, faulty):
    ids = {fault: f"driver.{FAULTS[fault]}" for fault in SAMPLE}
    chosen = [word for id in ids.values() for word in ("-k", id)]
    arguments = ["--driver", faulty, "--timeout", 15, "--reproduce", "out", "--json", "r", *chosen]
    arguments += known(*list(ids.values())[1:])
    assert suite("conformance", "opencl", *arguments, PLANTED_FAULT=",".join(SAMPLE)).code == 1
    results = {result.id: result for result in read_report(Path("r")).results}
    assert {path.name for path in Path("out").iterdir()} == {f"{id}.c" for id in ids.values()}
    for fault, id in ids.items():
        hurry = ["-DTIME_LIMIT=2"] * ("hang" in fault)
        shown = run_program(build_program(Path("out", f"{id}.c"), *hurry), faulty, PLANTED_FAULT=fault)
        assert shown.returncode, id
        assert results[id].rule in shown.stdout
        assert re.search(f"expected: .*\n{SAMPLE[fault]}", shown.stdout), shown.stdout
        sound = run_program(build_program(Path("out", f"{id}.c"), "-std=c11", "-Wall", "-Werror"), INTEL)
        assert sound.returncode == 0, sound.stdout
    assert results[ids["kernels_ignore_other_queues"]].reproducer.count("clEnqueueNDRangeKernel") <= 4
    hang = results[ids["wait_for_a_marker_hangs"]].calls
    assert hang[-2] == "clWaitForEvents([marker_1]) -> did not return"
    assert "marker_1 is " in hang[-1]


def test_the_programs_of_long_checks_are_short_and_still_show_their_faults(suite, faulty):
    faults = {
        "driver.queue.deep_backlog": "ring_of_1024_drops_a_launch",
        "driver.copy.odd_offsets[device_to_device]": "copies_align_their_source",
    }
    chosen = [word for id in faults for word in ("-k", id)] + known("driver.queue.deep_backlog")
    variables = {"PLANTED_FAULT": ",".join(faults.values()), "PLANTED_SEQUENCES": "1"}
    assert (
        suite("conformance", "opencl", "--driver", faulty, "--reproduce", "out", *chosen, **variables).code
        == 1
    )
    for id in faults:
        source = Path("out", f"{id}.c")
        assert CReproducer().length(source.read_text()) < 80, id
        program = build_program(source, "-std=c11", "-Wall", "-Werror")
        assert run_program(program, faulty, **variables).returncode == 1, id
        assert run_program(program, INTEL).returncode == 0, id


def test_folded_loops_make_the_same_calls(cc, tmp_path):
    rng, calls = random.Random(0), [("start", 0, 0)]
    for outer in range(9):
        calls += [("inner", 7 + 3 * index + 100 * outer, 50 - index) for index in range(20)]
        calls.append(("outer", outer % 3, outer))
    calls += [("modular", (60000 + 999 * index) % record.PERIOD, index % 4) for index in range(99)]
    calls += [(rng.choice(["a", "b"]), rng.getrandbits(40), 5) for _ in range(12)]
    statements = [f'CALL("{name}", {first}, -{second});' for name, first, second in calls]
    lines = block(fold(statements))
    assert len(lines) < 12
    macro = '#define CALL(name, a, b) printf("%s %lld %lld\\n", name, (long long)(a), (long long)(b))'
    text = [
        "#include <stdio.h>",
        "typedef unsigned long long cl_ulong;",
        macro,
        "int main(void) {",
        *lines,
        "}",
    ]
    (source := tmp_path / "a.c").write_text("\n".join(text))
    printed = run_program(build_program(source), INTEL).stdout
    assert printed == "".join(f"{name} {first} {-second}\n" for name, first, second in calls)


def test_a_program_for_a_race_says_how_often_it_showed_and_repeats_itself(cc, embedded_driver, tmp_path):
    seventh = Expect(Op("!=", [Name("attempt"), 7]), "luck", False)
    case = record.Case("driver.a.b", "", "", [], "", "fail", "", 30, [Entry(MAIN, seventh)], (3, 40), 50)
    (source := tmp_path / "a.c").write_text(CReproducer().write(case))
    assert "it did in 3 of 40 runs" in source.read_text()
    done = run_program(build_program(source), INTEL)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "in attempt 7")


def test_a_broken_compiler_is_one_finding(suite, results, faulty):
    kernels = ["driver.kernel.local_memory", "driver.threads.build", "library.kernel.argument_kinds"]
    chosen = [word for id in [*kernels, "driver.fill.pattern_captured"] for word in ("-k", id)]
    done = suite(
        "conformance",
        "opencl",
        "--driver",
        faulty,
        *chosen,
        "--json",
        "report.json",
        PLANTED_FAULT="compiles_nothing",
    )
    assert done.code == 1
    assert {id: result["outcome"] for id, result in results().items()} == {
        "driver.compiler.works": "fail",
        "driver.fill.pattern_captured": "pass",
        **dict.fromkeys(kernels, "inconclusive"),
    }
    assert "error: unknown target CPU" in done.text
    assert "PLANTED_FAULT=compiles_nothing" in results()["driver.compiler.works"]["rerun"]


def written(*steps, text="text"):
    entries = [Entry(MAIN, step) for step in steps]
    return CReproducer().write(record.Case("driver.a.b", text, text, [], text, "fail", text, 30, entries))


def test_text_from_a_driver_stays_text(cc, tmp_path):
    text = '*/ "); x(" %s %n é \x1b[2J ???/\n#error \\\n??/\r#error \\'
    (source := tmp_path / "a.c").write_text(written(Expect(0, text, False), text=text))
    done = run_program(build_program(source, "-std=c11", "-Wall", "-Werror"), INTEL)
    assert done.returncode == 1 + (not INTEL.exists())
    assert '*/ "); x(" %s %n é' in done.stdout
    assert "???/" in done.stdout
    assert "\x1b" not in done.stdout + source.read_text()


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([Expect(None, "luck", False)], 'could not follow the condition for "luck"'),
        ([Call(1, "teleport", []), Expect(0, "", False)], "its method `teleport`"),
        ([Call(1, "clFlush", [Opaque("Queue")]), Expect(0, "", False)], "a Queue that no recorded call made"),
    ],
)
def test_a_program_that_could_mislead_is_not_written(steps, why):
    with pytest.raises(record.Unwritable, match=why):
        written(*steps)


def test_the_constants_are_those_of_the_header(cc):
    claims = "".join(f'_Static_assert(CL_{name} == {value}, "{name}");\n' for name, value in VALUES.items())
    command = ["cc", "-xc", "-", "-fsyntax-only", "-DCL_TARGET_OPENCL_VERSION=300"]
    done = subprocess.run(command, input=f"#include <CL/cl.h>\n{claims}", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def spelled_out(piece):
    if isinstance(piece, Noise):
        return (record.noise(piece.start, piece.nbytes) ^ 255 * piece.inverted).tobytes()
    if isinstance(piece, Repeat):
        return np.resize(np.frombuffer(piece.pattern, np.uint8), piece.nbytes).tobytes()
    return piece


SIZES = st.integers(0, 40) | st.integers(0, 200_000)
PATTERNS = st.sampled_from([1, 2, 4, 8, 16]).flatmap(lambda size: st.binary(min_size=size, max_size=size))
PIECES = st.binary() | st.builds(Noise, SIZES, SIZES, st.booleans()) | st.builds(Repeat, SIZES, PATTERNS)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(PIECES, max_size=5))
def test_a_description_of_bytes_is_exact_and_short(pieces):
    data = b"".join(map(spelled_out, pieces))
    described = record.describe(capture(np.frombuffer(data, np.uint8)))
    assert b"".join(map(spelled_out, described)) == data
    assert len(repr(described)) < len(repr(pieces)) + 5000
