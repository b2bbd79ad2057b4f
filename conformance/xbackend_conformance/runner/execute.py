"""Runs checks in this process, and turns each ending into an outcome."""

from __future__ import annotations

import contextlib
import re
import traceback
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import xbackend as xb
from xbackend.plugin import Backend, DeviceInfo, DriverError

from .. import record
from .._check import Check
from .._verdicts import Verdict, failure
from ..checks.driver._bench import Bench
from ..checks.driver._rig import Rig
from ..record._objects import term
from ..record.steps import Ref

_SURVEYED_EVENTS = 8


def allows_more(check: Check, verdict: Verdict) -> bool:
    """Whether the worker can go on. A wrong status in a context of the check's own spoils nothing else."""
    harmless = verdict.outcome == "inconclusive" or verdict.symptom == "status"
    return is_clean(verdict) or (harmless and check.taints and check.level == "driver")


def is_clean(verdict: Verdict) -> bool:
    """Whether nothing went wrong. Otherwise the driver or the library may be in any state."""
    blocked = verdict.outcome == "inconclusive" and verdict.culprit
    return verdict.outcome in ("pass", "unsupported", "info") or bool(blocked)


class Executor:
    def __init__(
        self,
        device: xb.Device,
        backend: Backend,
        info: DeviceInfo,
        seed: int,
        note_command: Callable[[str], object] = lambda name: None,
    ) -> None:
        """`note_command` is told each kind of command that a driver check enqueues outside its set-up."""
        self._device, self._backend, self._info, self._seed = device, backend, info, seed
        self._bench = Bench(backend, info)
        self._note_command = note_command
        self._broken: Collection[str] = ()
        self.abandoned: list[object] = []
        """What failed checks held. Releasing it could block, or be undefined."""

    def run(self, check: Check, one_record: bool = False, broken: Collection[str] = ()) -> Verdict:
        """Run a check whose needs the device meets.

        With `one_record`, the last check's record goes on. `broken` has the set-up checks that are red.
        """
        self._broken = broken
        if not one_record:
            record.begin()
        try:
            return self._run_driver(check) if check.level == "driver" else self._run_library(check)
        except (Verdict, Exception) as error:  # in opening the device, or in cleaning up
            return self._verdict(error, None)

    def survey(self) -> Iterator[tuple[int, int]]:
        """Yield the number in the record, and the status, of the latest events of a check that went wrong."""
        rig = next((thing for thing in reversed(self.abandoned) if isinstance(thing, Rig)), None)
        for event in rig.events()[-_SURVEYED_EVENTS:] if rig else ():
            with contextlib.suppress(xb.Error):
                if isinstance(ref := term(event), Ref):
                    yield ref.number, int(event.status)

    def _run_driver(self, check: Check) -> Verdict:
        bench = Bench(self._backend, self._info) if check.taints else self._bench
        rig = Rig(bench, self._seed, check.id, self._note_command)
        self.abandoned.append(rig)
        verdict = self._run_body(check, rig)
        if rig.stalled and verdict.symptom != "data":
            verdict = Verdict("info", "a call or a queue waited for a held stream, which the driver may do")
        if is_clean(verdict) and not check.taints:
            rig.close()
            self.abandoned.remove(rig)
        return verdict

    def _run_library(self, check: Check) -> Verdict:
        context = xb.open(self._device)
        self.abandoned.append(context)
        verdict = self._run_body(check, context)
        if is_clean(verdict):
            context.close()
            self.abandoned.remove(context)
        return verdict

    def _run_body(self, check: Check, subject: Rig | xb.Context) -> Verdict:
        try:
            check.body(subject, *check.arguments)
        except BaseException as error:
            return self._verdict(error, subject if isinstance(subject, Rig) else None)
        return Verdict("pass", "")

    def _verdict(self, error: BaseException, rig: Rig | None) -> Verdict:
        """Return a new verdict, which holds no traceback and so none of the check's objects."""
        if rig and rig.terminated and isinstance(refusal := error.__cause__ or error, DriverError):
            verdict = Verdict(
                "inconclusive", f"a call failed after a termination, which is allowed: {refusal}"
            )
        elif isinstance(error, Verdict):
            verdict = Verdict(error.outcome, error.message, error.symptom, error.culprit)
            verdict.measurements = error.measurements
        elif isinstance(error, xb.Unsupported | xb.BackendUnavailable):  # a runtime may lack a function
            verdict = Verdict("unsupported", str(error))
        else:
            record.escaped(error)
            frames = traceback.extract_tb(error.__traceback__)
            path = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[1:][-6:])
            verdict = failure("no error", f"{type(error).__name__}: {error} (at {path})")
        if verdict.outcome == "fail" and (culprit := verdict.culprit):
            self._note_command(re.findall(r"\w+", culprit)[-1])  # the id ends in the name of the step
            if rig and culprit in rig.tested:
                verdict.culprit = ""
            elif culprit in self._broken:
                verdict = Verdict("inconclusive", f"its set-up failed: see {culprit}", culprit=culprit)
        if not is_clean(verdict):
            self.abandoned.append(error)  # its traceback holds the check's variables
        return verdict
