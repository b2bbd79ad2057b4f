"""Turns a reduced program into a result for the reports, and tells which results have one cause."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

from ..checks.driver.fuzz import CLAUSE, RULE
from ..record.steps import Call, Entry, Expect, Holds, Look, Op, Pause, Remark, Return, Value
from ..report.expectations import Expectation
from ..report.links import links
from ..report.report import FUZZ_PREFIX, DeviceRecord, Result
from ..runner.evidence import Evidence, Writer
from .api import Offer
from .program import CIRCUMSTANCES, Command, features, flattened, words
from .reduce import Reduced
from .replay import Failure
from .translate import translate

_TIMING = words("queues user_event threads spin status poll")
_ORDERING = words(
    "barrier finish blocking callback release_event release_queue release_memory release_kernel"
)
_LEAST_ATTEMPTS = 20
_CONFIRMING_SECONDS = 4.0
_NOT_SHOWN = f"did not show it in {_CONFIRMING_SECONDS:g} s; the timing of its calls differs."
_PAUSE_SECONDS = 0.02
"""A reproducer's pauses are longer, since its driver is slow at first, as when it compiles a kernel."""


class _Symptom(NamedTuple):
    outcome: str
    in_reports: str
    verb: str


_SYMPTOMS = {
    "wrong_data": _Symptom("fail", "data", "gets wrong data"),
    "crash": _Symptom("crash", "crash", "crashes"),
    "hang": _Symptom("hang", "hang", "hangs"),
    "error": _Symptom("fail", "status", "gets an error"),
    "wrong_status": _Symptom("fail", "status", "is told a wrong status"),
}


class Cause(NamedTuple):
    symptom: str
    features: frozenset[str]
    """Those of the reduced program. There are none if it could not be reduced."""
    error: str = ""
    """The call that failed and its code, if that is the symptom."""
    flaky: bool = False

    @classmethod
    def of(cls, reduced: Reduced) -> Cause:
        used = features(reduced.program) if reduced.confirmed else frozenset()
        symptom, error, (shown, runs) = reduced.failure.symptom, reduced.failure.happened, reduced.frequency
        return cls(
            symptom, used - {"write", "read"} or used, error if symptom == "error" else "", shown < runs
        )

    @property
    def id(self) -> str:
        return f"{FUZZ_PREFIX}{self.symptom}[{'.'.join(sorted(self.features)) or 'unreduced'}]"

    @property
    def core(self) -> frozenset[str]:
        return self.features - CIRCUMSTANCES

    @property
    def is_of_order(self) -> bool:
        """Whether commands seem to have run at the wrong time. Which commands they were then says little."""
        return self.symptom in ("wrong_data", "wrong_status") and (
            self.flaky or bool(self.features & _TIMING)
        )

    def is_like(self, other: Cause) -> bool:
        """Whether two findings are likely to be one fault."""
        symptoms = {self.symptom, other.symptom}
        shows_alike = len(symptoms) == 1 or symptoms == {"wrong_data", "wrong_status"}
        if self.id == other.id:  # a report has one result for each id
            return True
        if self.error != other.error:
            return False
        if not self.features:
            return shows_alike
        if shows_alike and self.is_of_order and other.is_of_order:
            mine, theirs = self.features & _ORDERING, other.features & _ORDERING
            return bool(mine & theirs) or not (mine and theirs)
        if not (self.core and other.core):
            return shows_alike and self.core == other.core and bool(other.features)
        if symptoms == {"wrong_data", "crash"}:  # the two faces of a stray pointer
            return self.core == other.core
        return shows_alike and (self.core <= other.core or other.core <= self.core)


def known_combinations(expectations: Iterable[Expectation], device: DeviceRecord) -> list[frozenset[str]]:
    """Return the features in the ids that expectations give for this device's random programs."""
    ids = (each.id for each in expectations if each.fits(device) and each.id.startswith(FUZZ_PREFIX))
    return [frozenset(found[1].split(".")) for id in ids if (found := re.search(r"\[([\w.]+)\]$", id))]


def result_of(reduced: Reduced, offer: Offer, writer: Writer) -> Result:
    failure, cause = reduced.failure, Cause.of(reduced)
    script, symptom = translate(reduced.program, offer), _SYMPTOMS[failure.symptom]
    entries, index = script.entries, failure.entry
    step = entries[index].step if 0 <= index < len(entries) else None
    expected = step.expected if isinstance(step, Expect) else "every call to return with success"
    where = f" in {step.name}" if isinstance(step, Call) and failure.symptom != "wrong_data" else ""
    names = sorted(cause.core or cause.features)
    subject = f"A program with {_listed(names)}" if names else "A program that could not be reduced"
    result = Result(cause.id, "driver", symptom.outcome, rule=RULE, clause=CLAUSE, output=failure.output)
    result.message = f"expected: {expected}\nhappened: {failure.happened}"
    result.symptom, result.summary = symptom.in_reports, f"{subject} {symptom.verb}{where}."
    result.commands = sorted({each.kind for each in flattened(reduced.program) if isinstance(each, Command)})
    result.red_attempts, result.attempts = reduced.frequency
    result.flaky = result.red_attempts < result.attempts
    if not reduced.confirmed:
        result.note = "It did not show again, alone or after the programs before it, so it is not reduced."
    result.links = links(CLAUSE)
    # A fault that needs the driver to reuse what it has freed shows only if the program releases everything.
    forms = [_for_reader(each, failure) for each in (entries, [*entries, *script.clean_up])]
    chosen = forms[step is None]
    if offer.native and reduced.confirmed:
        for form in forms[step is None :]:
            if (attempt := writer.failing_attempt(writer.case(result, form), _CONFIRMING_SECONDS)) is None:
                break
            result.note = "Its C program " + ("shows it too." if attempt else _NOT_SHOWN)
            if attempt:
                chosen = form
                break
    if reduced.unfinished:
        result.note = f"{result.note} Its reduction ran out of time.".strip()
    writer.attach(result, Evidence(chosen, complete=True, statuses={}), least_attempts=_LEAST_ATTEMPTS)
    return result


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _for_reader(entries: Sequence[Entry], failure: Failure) -> list[Entry]:
    """Mark where the fault showed, and let a reproducer say which byte is wrong or which call fails."""
    shown = [
        Entry(actor, Pause(_PAUSE_SECONDS) if isinstance(step, Pause) else step) for actor, step in entries
    ]
    if not 0 <= failure.entry < len(entries):
        return shown
    index, (actor, step) = failure.entry, entries[failure.entry]
    if failure.symptom == "wrong_data":
        look = entries[index := index - 1].step
        assert isinstance(look, Look) and isinstance(look.at, Holds) and isinstance(step, Expect)
        shown[index] = Entry(actor, look._replace(at=look.at._replace(wrong_at=failure.offset)))
    elif failure.symptom != "error" and isinstance(step, Call):
        shown[index + 1] = Entry(
            actor, cast(Return, entries[index + 1].step)._replace(error="did not return")
        )
    elif isinstance(step, Call):
        succeeds = Expect(Op("==", [Value(step.number, "code"), 0]), "the call to succeed", True)
        shown[index + 1 : index + 2] = [
            Entry(actor, cast(Return, entries[index + 1].step)._replace(error=failure.happened)),
            Entry(actor, succeeds),
        ]
    while (
        isinstance(step, Expect)
        and failure.symptom == "wrong_status"
        and index
        and not _starts(entries[index])
    ):
        index -= 1
    text = {"crash": "The crash came", "hang": "It hung"}.get(failure.symptom, "The fault showed")
    shown.insert(index, Entry(actor, Remark(f"{text} here.")))
    return shown


def _starts(entry: Entry) -> bool:
    return isinstance(entry.step, Call | Look)
