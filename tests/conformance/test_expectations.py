from pathlib import Path

import pytest

import xbackend as xb
from xbackend_conformance._check import all_checks
from xbackend_conformance.report.expectations import SHIPPED, apply, read_expectations, stale
from xbackend_conformance.report.report import DeviceRecord, Report, Result, Run

GOOD = """format = 1

[[expect]]
id = "driver.a.*[2]"
outcome = "fail"
reason = "Ça casse"
platform = "Acme (R)*"
driver_version = "3.*"

[[expect]]
id = "driver.a.b"
outcome = ["hang", "crash"]
reason = "A race"
"""
DEVICE = DeviceRecord("b", "n", "Acme (R) CL", "3.1", "b:0")


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "e.toml").write_bytes(text.encode(encoding))
        return read_expectations(path)

    return read


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, end):
    assert read(GOOD.replace("\n", end), encoding) == read(GOOD) != []


@pytest.mark.parametrize(
    ("old", "new", "line", "told"),
    [
        ("format = 1", "", 1, "format = 1"),
        ("format = 1", "format = true", 1, "format = 1"),
        ("format = 1", "\nformat = 2", 2, "upgrade xbackend"),
        ('"fail"', "fail", 5, "not valid TOML"),
        ('"A race"\n', '"A race', 13, "not valid TOML"),
        ('"fail"', '"failed"', 5, "'failed'; an outcome is one of pass"),
        ('"crash"', "3", 12, "an outcome is one of"),
        ('["hang", "crash"]', "[]", 12, "an outcome is one of"),
        ('"3.*"', "[]", 8, "or a list of such"),
        ('"3.*"', "3.1", 8, "text in quotes"),
        ("platform", "plattform", 7, "unknown field `plattform`"),
        ('reason = "A race"', "", 10, "missing required field `reason`"),
        ('"A race"', '" "', 13, "not empty"),
        ('[[expect]]\nid = "driver.a.b"', '[[expects]]\nid = "driver.a.b"', 10, "unknown field `expects`"),
        (GOOD, "format = 1\n[expect]\n", 2, "double brackets"),
    ],
)
def test_a_malformed_file_names_the_line(read, old, new, line, told):
    with pytest.raises(xb.Error, match=f"e.toml, line {line}: ") as caught:
        read(GOOD.replace(old, new))
    assert told in str(caught.value)


def test_a_file_that_is_no_text_is_refused(read):
    with pytest.raises(xb.Error, match="not UTF-8 text"):
        read("format = 1\n\x81\x8d\xff", "latin-1")


@pytest.mark.parametrize("reason", ["é", "日本語のバグ", "naïve “quotes” ¿¡¤§ ####", "Ã©"])
def test_utf_8_is_never_taken_for_another_encoding(read, reason):
    assert read(GOOD.replace("Ça casse", reason))[0].reason == reason


def test_an_endless_file_is_refused():
    with pytest.raises(xb.Error, match="larger than"):
        read_expectations(Path("/dev/zero"))


@pytest.mark.parametrize(
    ("id", "outcome", "version", "expected"),
    [
        ("driver.a.c[2]", "fail", "3.1", True),
        ("driver.a.c2", "fail", "3.1", False),  # brackets are no wildcard
        ("driver.a.c[2]", "hang", "3.1", False),
        ("driver.a.c[2]", "fail", "13.1", False),
        ("driver.a.b[any]", "crash", "9", True),
        ("driver.a.bc", "crash", "9", False),
    ],
)
def test_matching(read, id, outcome, version, expected):
    result = Result(id, "driver", outcome)
    apply(read(GOOD), DeviceRecord("b", "n", "Acme (R) CL", version, "b:0"), result)
    assert result.expected == expected


@pytest.mark.parametrize(
    ("device", "expected"), [('"n"', True), ('"b:*"', True), ('["other", "n"]', True), ('"other*"', False)]
)
def test_an_expectation_can_name_a_device(read, device, expected):
    result = Result("driver.a.b", "driver", "hang")
    apply(read(f"{GOOD}device = {device}"), DEVICE, result)
    assert result.expected == expected


def test_a_backend_is_named_in_any_letter_case(read):
    apply(read(f'{GOOD}backend = "B"'), DEVICE, result := Result("driver.a.b", "driver", "hang"))
    assert result.expected


def test_each_id_of_a_list_can_be_stale(read):
    listed = read(GOOD.replace('"driver.a.b"', '["driver.a.b", "driver.a.c[2]"]'))
    run = Run(DEVICE, [Result("driver.a.b", "driver", "hang"), Result("driver.a.c[2]", "driver", "fail")])
    (line,) = stale(listed, Report(0, [run]), [result.id for result in run.results])
    assert line.endswith("line 10: driver.a.c[2] gave fail, not hang or crash")


def test_an_expectation_is_stale_only_when_all_its_checks_ran_and_ended_otherwise(read):
    ids = ["driver.a.b[1]", "driver.a.b[2]"]

    def lines(*outcomes, ids=ids):
        run = Run(DEVICE, [Result(id, "driver", outcome) for id, outcome in zip(ids, outcomes, strict=False)])
        return [text.partition("e.toml, ")[2] for text in stale(read(GOOD), Report(0, [run]), ids)]

    assert lines("hang", "fail") == lines("pass") == lines("hang", "inconclusive") == []
    assert lines("hang", "pass") == ["line 3: driver.a.*[2] gave pass, not fail"]
    assert lines("hang", ids=ids[:1]) == ["line 3: no check matches 'driver.a.*[2]'"]


def test_the_shipped_file_names_real_checks_and_driver_versions():
    shipped = read_expectations(SHIPPED)
    assert stale(shipped, Report(0, []), all_checks()) == []
    # The faults of SYCL's runtime show on every driver.
    drivers = [item.narrowing for item in shipped if item.narrowing.get("backend") != "sycl"]
    assert all(driver["driver_version"].strip("*") and driver["platform"] for driver in drivers)
