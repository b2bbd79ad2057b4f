"""How red results are grouped, ranked and described, and which slowdowns `compare` reports."""

import dataclasses
from pathlib import Path

import pytest

from xbackend_conformance.report.causes import causes
from xbackend_conformance.report.html import to_html
from xbackend_conformance.report.markdown import to_markdown
from xbackend_conformance.report.report import DeviceRecord, Measurement, Report, Result, Run, to_json
from xbackend_conformance.report.terminal import Terminal

DEVICE = DeviceRecord(*"abcde")


def red(id, symptom, commands="", happened=None, call="", **more):
    outcome = symptom if call else "fail"
    level, id = ("library", id) if id.startswith("library") else ("driver", f"driver.{id}")
    return Result(
        id,
        level,
        outcome,
        message=f"expected: something\nhappened: {happened or id}",
        rule="A rule holds.",
        symptom=symptom,
        commands=commands.split(),
        calls=[f"{call}(queue_1) -> did not return"] * bool(call),
        **more,
    )


def passes(behaviour, count):
    return [Result(f"driver.{behaviour}[{number}]", "driver", "pass") for number in range(count)]


def grouped(*results):
    found = causes(Run(DEVICE, list(results)))
    return [[result.id.removeprefix("driver.") for result in cause.results] for cause in found]


def test_every_report_leads_with_the_causes_worst_first(capsys):
    symptoms = ["slow", "status", "leak", "hang", "crash", "order", "data"]
    results = [red(f"{name}.a", name, happened=f"<{name}> *came*") for name in symptoms]
    results.insert(0, red("known.a", "data", expected=True, reason="It is <known> *came*"))
    report = Report(0, [Run(DEVICE, results)])
    Terminal().findings(report.runs[0])
    pages = {
        "<{}> *came*": capsys.readouterr().out.partition("expected")[0],
        "&lt;{}&gt; *came*": to_html(report).partition("<table")[0],
        r"\<{}\> \*came\*": to_markdown(report, "").partition("| Check")[0],
    }
    for pattern, page in pages.items():
        places = [page.index(pattern.format(name)) for name in [*reversed(symptoms), "known"]]
        assert places == sorted(places)


def test_wrong_data_goes_to_the_smallest_set_of_commands():
    assert grouped(
        red("queue.mixed", "data", "fill kernel write"),
        red("wait_list.holds[fill]", "data", "fill kernel"),
        red("wait_list.holds[rect]", "data", "kernel rect"),
        *passes("wait_list.holds", 9),
        red("fill.range", "data", "fill"),
        red("rect.box", "data", "rect"),
        red("kernel.local", "data", "kernel"),
        red("library.copy.all", "data"),
    ) == [
        ["fill.range", "wait_list.holds[fill]", "queue.mixed", "library.copy.all"],
        ["rect.box", "wait_list.holds[rect]"],
        ["kernel.local"],
    ]


def test_a_command_that_runs_early_is_one_cause_with_the_data_that_it_spoils():
    accepts = [red(f"list.accepts[{kind}]", "order", f"{kind} read") for kind in ("copy", "fill", "map")]
    run = Run(
        DEVICE, [*accepts, red("graph.model", "data", "copy fill read"), red("fill.range", "data", "fill")]
    )
    run.results.append(red("gate.holds[read]", "order", "read"))
    early, fill = causes(run)
    assert (early.label, early.example.id, len(early.results)) == ("wrong data", "driver.gate.holds[read]", 5)
    assert early.sentence.startswith("With read commands, the driver breaks the rule that a rule holds")
    assert fill.checks == ["driver.fill.range"]


def test_a_rule_that_is_broken_for_every_command_is_one_cause():
    forms = [red(f"sub.range[{kind}]", "data", kind) for kind in ("copy", "fill", "map", "read")]
    assert [len(ids) for ids in grouped(*forms, red("image.fill", "data", "fill_image"))] == [4, 1]


def test_crashes_and_hangs_go_by_their_call_unless_it_is_a_wait():
    assert grouped(
        red("a.one", "crash", call="clEnqueueTask"),
        red("b.two", "crash", call="clEnqueueTask"),
        red("c.three", "crash", call="clFlush"),
        red("d.marker", "hang", "marker", call="clWaitForEvents"),
        red("e.fill", "hang", "fill", call="clWaitForEvents"),
        red("f.mixed", "hang", "kernel marker", call="clFinish"),
    ) == [["a.one", "b.two"], ["c.three"], ["d.marker", "f.mixed"], ["e.fill"]]


def test_statuses_fold_by_behaviour_by_message_and_by_a_lone_form():
    assert grouped(
        red("invalid.null[kernel]", "status"),
        red("invalid.count[kernel]", "crash", call="clEnqueueNDRangeKernel"),
        red("event.type[a]", "status"),
        red("event.type[b]", "status"),
        red("callback.one", "status", happened="it is 1"),
        red("profile.two", "status", happened="it is 2"),
        red("profile.three", "status", happened="it is -30"),
    ) == [
        ["invalid.count[kernel]", "invalid.null[kernel]"],
        ["event.type[a]", "event.type[b]"],
        ["callback.one", "profile.two"],
        ["profile.three"],
    ]


def test_a_new_fault_never_hides_behind_a_known_one():
    known = red("fill.range[1]", "data", "fill", expected=True, reason="Known.")
    assert grouped(known, red("fill.range[2]", "data", "fill")) == [["fill.range[2]"], ["fill.range[1]"]]


@pytest.mark.parametrize(
    ("old", "new", "slower"),
    [
        (Measurement(50e-6, 1e-5), Measurement(1e-3, 1e-5), True),
        (Measurement(50e-6, 1e-5), Measurement(1e-3, 1e-5, delay=0.9e-3), False),  # it waited for a core
        (Measurement(2e-3, 1e-3), Measurement(20e-3, 5e-3), False),  # the whole machine is slower
        (Measurement(2e-3, 5e-3), Measurement(2e-3, 1e-3), False),  # the host alone is faster
        (Measurement(2e-3, 1e-3), Measurement(5e-3, 1e-3), False),
        (Measurement(10e-6, 1e-5), Measurement(100e-6, 1e-5), False),  # as from waking an idle core
        (Measurement(0, 0), Measurement(1, 1), False),
    ],
)
def test_compare_exits_1_on_a_slowdown_that_the_machine_does_not_explain(suite, old, new, slower):
    for name, time in {"old": old, "new": new}.items():
        result = Result("driver.measure.a", "driver", "info", measurements={"fill": time})
        Path(name).write_text(to_json(Report(0, [Run(DEVICE, [result])])))
    done = suite("compare", "old", "new")
    assert (done.code, "fill takes 20.0 times as long (50 us -> 1000 us)" in done.text) == (slower, slower)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_report_and_a_page_read_the_same_however_they_were_saved(suite, encoding):
    run = Run(dataclasses.replace(DEVICE, selector="é"), [red("a.b", "data")])
    Path("plain").write_text(text := to_json(Report(0, [run])))
    mark = "\ufeff" * encoding.endswith("be")
    Path("saved").write_text(mark + text, encoding, newline="\r\n")
    Path("page").write_text(f"{mark}Ça\n<!-- matrix -->\n<!-- end of matrix -->\n", encoding, newline="\r\n")
    assert suite("merge", "saved", "--json", "again", "--markdown", "page").code == 0
    assert Path("again").read_text() == text
    assert Path("page").read_text("utf-8").startswith("Ça\n<!-- matrix -->\n\n**é")


def test_a_page_in_an_unknown_encoding_is_left_alone(suite, write_report):
    Path("page").write_bytes(contents := "Łódź".encode("cp1250"))
    done = suite(
        "merge", write_report("r", ({}, {"driver.a.b": "pass"})), "--markdown", "page", "--html", "h"
    )
    assert "not UTF-8" in done.error
    assert (Path("page").read_bytes(), Path("h").exists()) == (contents, True)
