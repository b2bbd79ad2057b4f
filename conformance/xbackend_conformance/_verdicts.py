"""How a check ends, other than by passing, and how it waits."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from xbackend.plugin import DriverError

from . import record
from .record import Claim as Claim
from .record import all_of as all_of
from .record import pause as pause

_TICK = 0.002
_patience = 3.0


class Verdict(BaseException):
    """Ends a check. It is no `Exception`, so that the code under test can't swallow it."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome, self.message = outcome, message


def failure(expected: str, happened: object) -> Verdict:
    return Verdict("fail", f"expected: {expected}\nhappened: {happened}")


def fail(expected: str, happened: object) -> NoReturn:
    record.expected(False, expected)
    raise failure(expected, happened)


def inconclusive(reason: str) -> NoReturn:
    """The check could not set up what it tests."""
    raise Verdict("inconclusive", reason)


def unsupported(reason: str) -> NoReturn:
    """The backend or the device has no such feature."""
    raise Verdict("unsupported", reason)


def info(observation: str) -> NoReturn:
    """Report a measurement, or behaviour that the specification leaves open."""
    raise Verdict("info", observation)


def expect(condition: object, expected: str, happened: object = "it was not so") -> None:
    if not record.expected(condition, expected):
        raise failure(expected, happened)


def same(actual: Any, wanted: Any) -> Claim:
    """Whether arrays, or what a driver told and a value, are equal, in a form that the record can keep."""
    equal = actual.value == wanted if isinstance(actual, record.Told) else np.array_equal(actual, wanted)
    return Claim(record.equality(actual, wanted), bool(equal))


def expect_equal(actual: ArrayLike, wanted: ArrayLike, what: str) -> None:
    """Compare numbers or arrays exactly. A single wanted number stands for every element."""
    got, want = np.asarray(actual), np.asarray(wanted)
    if want.ndim and got.shape != want.shape:
        fail(f"{what} to have the shape {want.shape}", f"it has the shape {got.shape}")
    differs = got != want
    claim = Claim(record.equality(actual, wanted), not differs.any())
    if record.expected(claim, f"{what} to hold the right values" if got.ndim else f"{what} to be {want}"):
        return
    if not got.ndim:
        raise failure(f"{what} to be {want}", f"it is {got}")
    first = int(differs.argmax())
    raise failure(
        f"{what} to hold {np.broadcast_to(want, got.shape).flat[first]} at index {first}",
        f"it holds {got.flat[first]}; {np.count_nonzero(differs)} of {got.size} elements differ",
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


def set_patience(seconds: float) -> None:
    global _patience
    _patience = seconds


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

    limit = _patience if seconds is None else seconds
    return record.poll(condition, rounds(limit), limit)
