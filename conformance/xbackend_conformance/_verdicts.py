"""How a check ends, other than by passing, and how it waits."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from xbackend.plugin import DriverError

from . import record
from .record import Claim as Claim
from .record import all_of as all_of
from .record import pause as pause
from .report.report import Measurement, Symptom

_TICK = 0.002
_PIECE = 1 << 16
_poll_seconds = 3.0


class Verdict(BaseException):
    """Ends a check. It is no `Exception`, so that the code under test can't swallow it."""

    def __init__(self, outcome: str, message: str, symptom: Symptom = "", culprit: str = "") -> None:
        super().__init__(message)
        self.outcome, self.message, self.symptom = outcome, message, symptom
        self.culprit = culprit
        """If a step of the set-up went wrong, the id of the check that tests that step."""
        self.measurements: dict[str, Measurement] = {}


class _NeverHeld(Claim):
    """What `eventually` returns when it gives up. To an application, such a failure is a hang."""


def failure(expected: str, happened: object, symptom: Symptom = "status") -> Verdict:
    return Verdict("fail", f"expected: {expected}\nhappened: {happened}", symptom)


def fail(expected: str, happened: object, *, symptom: Symptom = "status") -> NoReturn:
    """End the check as a failure. The symptom decides how high its cause stands in a report."""
    record.expected(False, expected)
    raise failure(expected, happened, symptom)


def inconclusive(reason: str) -> NoReturn:
    """End a check that could not set up what it tests."""
    raise Verdict("inconclusive", reason)


def unsupported(reason: str) -> NoReturn:
    """End a check of a feature that the backend or the device lacks."""
    raise Verdict("unsupported", reason)


def info(observation: str, measurements: Mapping[str, Measurement] | None = None) -> NoReturn:
    """Report behaviour that the specification leaves open, or times for `xbackend compare` to compare."""
    verdict = Verdict("info", observation)
    verdict.measurements.update(measurements or {})
    raise verdict


def expect(
    condition: object, expected: str, happened: object = "it was not so", *, symptom: Symptom = "status"
) -> None:
    """Fail unless the condition holds."""
    if not record.expected(condition, expected):
        raise failure(expected, happened, "hang" if isinstance(condition, _NeverHeld) else symptom)


def same(actual: Any, wanted: Any) -> Claim:
    """Compare arrays, or a driver's answer with a value, in a way that a reproducer can repeat."""
    equal = actual.value == wanted if isinstance(actual, record.Observed) else np.array_equal(actual, wanted)
    return Claim(record.equality(actual, wanted), bool(equal))


def all_equal(got: np.ndarray[Any, Any], want: np.ndarray[Any, Any]) -> bool:
    """Compare a long array piece by piece, since new memory for the whole result takes longer than that."""
    if got.ndim != 1 or want.ndim != 1:
        return not (got != want).any()
    return not any(
        (got[at : at + _PIECE] != want[at : at + _PIECE]).any() for at in range(0, got.size, _PIECE)
    )


def expect_equal(actual: ArrayLike, wanted: ArrayLike, what: str) -> None:
    """Compare numbers or arrays exactly. A single wanted number stands for every element."""
    got, want = np.asarray(actual), np.asarray(wanted)
    numbers = actual if isinstance(actual, list | tuple) else [actual]  # statuses and counts are plain ints
    symptom = "status" if all(isinstance(number, int) for number in numbers) else "data"
    if want.ndim and got.shape != want.shape:
        fail(f"{what} to have the shape {want.shape}", f"it has the shape {got.shape}", symptom=symptom)
    claim = Claim(record.equality(actual, wanted), all_equal(got, want))
    if record.expected(claim, f"{what} to hold the right values" if got.ndim else f"{what} to be {want}"):
        return
    if not got.ndim:
        raise failure(f"{what} to be {want}", f"it is {got}", symptom)
    differs = got != want
    first = int(differs.argmax())
    raise failure(
        f"{what} to hold {np.broadcast_to(want, got.shape).flat[first]} at index {first}",
        f"it holds {got.flat[first]}; {np.count_nonzero(differs)} of {got.size} elements differ",
        symptom,
    )


@contextlib.contextmanager
def expect_raises(kind: type[BaseException], *fragments: str) -> Iterator[list[Any]]:
    """The block must raise `kind`, with each fragment in its text. The list then holds the exception."""
    caught: list[Any] = []
    try:
        yield caught
    except kind as error:
        caught.append(error)
    except Exception as error:
        fail(kind.__name__, f"{type(error).__name__}: {error}")
    expect(record.code(caught[0] if caught else None) != 0, kind.__name__, "nothing was raised")
    for fragment in fragments:
        expect(fragment in str(caught[0]), f"an error that mentions {fragment!r}", caught[0])


@contextlib.contextmanager
def may_fail() -> Iterator[None]:
    """The driver may return an error from a call in the block, which ends the block."""
    with contextlib.suppress(DriverError), record.allowing_errors():
        yield


@contextlib.contextmanager
def setting_up(culprit: str) -> Iterator[None]:
    """If the block fails, the check is inconclusive, and the fault is reported under the id `culprit`."""
    try:
        yield
    except DriverError as error:
        record.escaped(error)
        raise Verdict("fail", failure("no error", error).message, "status", culprit) from error
    except Verdict as verdict:
        if verdict.outcome == "fail":
            verdict.culprit = verdict.culprit or culprit
        raise


def set_poll_limit(seconds: float) -> None:
    """Set how long `eventually` polls by default."""
    global _poll_seconds
    _poll_seconds = seconds


def poll_limit() -> float:
    return _poll_seconds


def eventually(condition: Callable[[], object], seconds: float | None = None) -> Claim:
    """Poll until the condition holds, or give up after `seconds`: by default, a tenth of the time limit.

    Only time in which this thread could run, and the process's other threads had nothing to do, is counted
    in full. So a busy machine or a slow compiler lengthens the wait, and does not change the answer.
    """

    def others() -> float:
        return time.process_time() - time.thread_time()

    def rounds(left: float) -> Iterator[float]:
        while left >= 0:
            before = others()
            time.sleep(_TICK)
            left -= _TICK if others() - before < _TICK / 4 else _TICK / 4
            yield left

    limit = _poll_seconds if seconds is None else seconds
    claim = record.poll(condition, rounds(limit), limit)
    return claim if claim.holds else _NeverHeld(claim.term, False)
