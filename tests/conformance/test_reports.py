"""The report formats, `compare` and `merge`."""

import html.parser
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from xbackend_conformance.report.html import to_html
from xbackend_conformance.report.junit import to_junit
from xbackend_conformance.report.markdown import to_markdown
from xbackend_conformance.report.matrix import headings
from xbackend_conformance.report.report import OUTCOMES, DeviceRecord, Report, Result, Run, to_json
from xbackend_conformance.report.terminal import Terminal

HOSTILE = "<script>x</script>\"' onload=1 &amp; [bold]]]> \x1b[2J $name | \udcff"
ID = "driver.a.b"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.links = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


def test_text_from_a_driver_stays_text(suite):
    files = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--markdown", "r.md"]
    done = suite(
        "conformance", "toy", "-k", "set_only_once", *files, TOY="wrong", TOY_NAME=HOSTILE, TOY_DRIVER="<i>|"
    )
    shown = HOSTILE.replace("\x1b", r"\x1b").replace("\udcff", r"\udcff")
    assert shown in done.text
    assert "last words <b>[red]" in done.text
    assert "\x1b" not in done.text
    assert json.loads(Path("r.json").read_text())["runs"][0]["device"]["name"] == HOSTILE
    root = ElementTree.parse("r.xml").getroot()
    assert shown in root.find("testsuite").get("name")
    assert r"last words <b>[red]\x1b[2J]]>" in root.find(".//failure").text
    page = Page(Path("r.html").read_text())
    assert shown in page.text
    assert not page.tags & {"script", "b", "i", "link", "img"}
    assert not page.attributes & {"onload", "src"}
    assert {link.partition(":")[0] for link in page.links} == {"https", "data"}
    assert r"toy:0 \<i\>\| |" in Path("r.md").read_text()


@pytest.mark.parametrize(("strict", "failures", "skipped"), [(False, "1", "4"), (True, "2", "3")])
def test_junit_counts(strict, failures, skipped):
    results = [Result(f"driver.a.{outcome}", "driver", outcome) for outcome in OUTCOMES]
    results.append(Result("driver.a.known", "driver", "fail", expected=True, reason="Bug 7"))
    root = ElementTree.fromstring(to_junit(Report(0, [Run(DeviceRecord(*"abcde"), results)]), strict))
    for element in (root, root[0]):
        counts = [element.get(name) for name in ("tests", "failures", "errors", "skipped")]
        assert counts == ["8", failures, "2", skipped]
    assert root.find(".//*[@name='driver.a.known']/skipped").get("message") == "known fault (fail): Bug 7"


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("pass", "fail", "regression"),
        ("pass", "unsupported", "regression"),
        ("pass", "inconclusive", "regression"),
        ("unsupported", "crash", "regression"),
        ("fail", "pass", "fixed"),
        ("hang", "fail", "changed"),
        ("inconclusive", "fail", "changed"),
        ("unsupported", "pass", "changed"),
        ("fail", "fail", "no change"),
    ],
)
def test_compare(suite, write_report, old, new, kind):
    reports = write_report("old", ({}, {ID: old})), write_report("new", ({"name": "renamed"}, {ID: new}))
    done = suite("compare", *reports)
    assert done.code == (kind == "regression")
    assert kind in done.text


def test_compare_pairs_devices_and_tells_what_is_missing(suite, write_report):
    a, b, c = ({"platform": name, "selector": name} for name in "abc")
    old = write_report(
        "old", (a, {ID: "pass", "driver.a.gone": "pass"}), (b, {ID: "fail"}), (c, {ID: "pass"})
    )
    new = write_report(
        "new", (b | {"driver_version": "2"}, {ID: "fail"}), (a, {ID: "pass", "driver.a.c": "fail"})
    )
    done = suite("compare", old, new)
    assert done.code == 0
    for part in ("1 not run", "1 added", "only in old: c"):
        assert part in done.text


def test_reports_with_nothing_in_common_are_not_called_equal(suite, write_report):
    done = suite("compare", write_report("old", ({}, {ID: "pass"})), write_report("new", ({}, {})))
    assert done.code == 2
    assert "nothing can be compared" in done.error


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("}]}]}", "", "not a JSON report"),
        ('"format": 1', '"format": 2', "upgrade xbackend"),
        ('"format": 1,', "", 'lacks the "format" number'),
        ('"runs"', '"walks"', "missing required field `runs`"),
        ('"device"', '"gadget"', "missing required field `device` - at `$.runs[0]`"),
        ('"pass"', '"passed"', "'passed' is not one of pass, fail"),
        ('"driver.a.b"', "7", "Expected `str`, got `int` - at `$.runs[0].results[0].id`"),
        ('"driver.a.c"', '"driver.a.b"', "two results"),
        ('"pass"}', '"pass", "seconds": 1' + "0" * 400 + "}", "results[0].seconds"),
        ('"pass"}', '"pass", "seconds": NaN}', "results[0].seconds"),
        ('"results"', '"seconds": 1e999, "results"', "runs[0].seconds"),
        ('"results"', '"seconds": -1, "results"', ">= 0.0 - at `$.runs[0].seconds`"),
        ('"seed": 0', '"seed": 1' + "0" * 5000, "Exceeds the limit"),
        ('"pass"}', '"pass", "calls": [1]}', "results[0].calls[0]"),
        ('{"format"', "[" * 200_000, "while decoding a JSON array"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_report_is_named(suite, write_report, old, new, told):
    good = write_report("good", ({}, {ID: "pass", "driver.a.c": "pass"}))
    Path("bad").write_text(Path(good).read_text().replace(old, new))
    done = suite("compare", good, "bad")
    assert (done.code, done.error[:3]) == (2, "bad")
    assert told in done.error


def test_merge_rewrites_only_the_matrix_of_a_page(suite, write_report):
    one = write_report(
        "one", ({"selector": "p", "driver_version": "v3.1.4"}, {f"{ID}[1]": "hang", f"{ID}[2]": "pass"})
    )
    two = write_report("two", ({"selector": "q"}, {f"{ID}[1]": "pass", "driver.a.fine": "pass"}))
    Path("page.md").write_text("before\n<!-- matrix -->\nold\n<!-- end of matrix -->\nafter\n")
    assert (
        suite("merge", one, two, "--markdown", "page.md", "--json", "both", "--html", "both.html").code == 0
    )
    lines = Path("page.md").read_text().splitlines()
    assert (lines[0], lines[-1]) == ("before", "after")
    assert {"| Check | p 3.1 | q x |", "| `driver.a.b` | **hang 1/2** | pass |"} <= set(lines)
    assert "old" not in lines
    assert len(json.loads(Path("both").read_text())["runs"]) == 2
    assert "driver.a.fine" in Page(Path("both.html").read_text()).text
    assert "would overwrite" in suite("merge", one, "--json", one).error


@pytest.mark.parametrize("text", ["mine\n<!-- matrix -->\n", "<!-- end of matrix -->\n<!-- matrix -->\n"])
def test_a_page_with_damaged_marker_lines_is_kept(suite, write_report, text):
    Path("page.md").write_text(text)
    done = suite("merge", write_report("one", ({}, {ID: "pass"})), "--markdown", "page.md")
    assert (done.code, "left alone" in done.error, Path("page.md").read_text()) == (2, True, text)


def test_a_report_and_expectations_of_the_first_release_still_open(suite):
    old = Path(__file__).with_name("format_1")
    arguments = ["-k", "set_only_once", "--expect", old / "expectations.toml", "--json", "new"]
    assert suite("conformance", "toy", *arguments, TOY="wrong").code == 0
    assert "2 not run" in suite("compare", old / "report.json", "new").text
    assert (
        suite("merge", old / "report.json", "new", "--html", "h", "--junit", "j", "--markdown", "m").code == 0
    )
    assert "A user event can be set twice." in Path("h").read_text()


def test_columns_are_told_apart_by_what_differs():
    def device(version="3.1", name="cpu", **more):
        return Run(DeviceRecord("b", name, "p", version, "b:0", **more))

    def details(*runs):
        return [detail for _, detail in headings(Report(0, list(runs)))]

    assert details(device("3.1.1"), device("7.1.0")) == ["3.1", "7.1"]
    assert details(device("3.1.1"), device("3.1.2")) == ["3.1.1", "3.1.2"]
    assert details(device(), device(name="basic"), device("7")) == ["3.1 cpu", "3.1 basic", "7"]
    assert details(device(), device(variables=["A=1"])) == ["3.1", "3.1 A=1"]
    assert details(device(), device()) == ["3.1 (run 1)", "3.1 (run 2)"]


def test_summaries_count_the_levels_apart(capsys):
    outcomes = [("driver", "pass"), ("driver", "fail"), ("library", "pass"), ("library", "pass")]
    results = [Result(f"{level}.a.b{n}", level, outcome) for n, (level, outcome) in enumerate(outcomes)]
    report = Report(0, [Run(DeviceRecord(*"abcde"), results)])
    Terminal().summary(report, "", good=True)
    assert "driver: 1 pass, 1 fail library: 2 pass" in " ".join(capsys.readouterr().out.split())
    lines = to_markdown(report, "").splitlines()
    assert {"| Driver checks that pass | 1 |", "| Library checks that pass | 2 |"} <= set(lines)
    assert "All library checks2\N{NO-BREAK SPACE}pass" in Page(to_html(report)).text


def test_a_merged_report_can_neither_leave_the_folder_nor_link_a_script(suite, tmp_path):
    result = Result(
        "../../x", "driver", "fail", links=["javascript:x"], reproducer="text", reproducer_suffix="/y.c"
    )
    run = Run(DeviceRecord(*"abcde"), [result])
    Path("r").write_text(to_json(Report(0, [run, run])))
    assert suite("merge", "r", "--reproduce", "out", "--html", "h").code == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["_._.._x_y.2.c", "_._.._x_y.c"]
    assert [link.rpartition(",")[2] for link in Page(Path("h").read_text()).links] == ["dGV4dA=="] * 4
