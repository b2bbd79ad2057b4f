"""The report formats, `compare` and `merge`."""

import html.parser
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from xbackend_conformance._junit import to_junit
from xbackend_conformance._report import OUTCOMES, DeviceRecord, Report, Result, Run

HOSTILE = "<script>x</script>\"' onload=1 &amp; [bold]]]> \x1b[2J $name | \udcff"
ID = "driver.a.b"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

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
        ('"format": 1,', "", 'no "format"'),
        ('"runs"', '"walks"', 'no list "runs"'),
        ('"device"', '"gadget"', "runs[0].device is not an object"),
        ('"pass"', '"passed"', "unknown outcome 'passed'"),
        ('"driver.a.b"', "7", 'runs[0].results[0] has no "id"'),
        ('"driver.a.c"', '"driver.a.b"', "two results"),
        ('{"format"', "[" * 200_000, "nested too deeply"),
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
