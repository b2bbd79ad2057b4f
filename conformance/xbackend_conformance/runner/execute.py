"""Runs checks in this process, and turns each ending into an outcome."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

import xbackend as xb
from xbackend.plugin import Backend, DeviceInfo

from .. import record
from .._check import Check
from .._verdicts import Verdict
from ..checks.driver._bench import Bench
from ..checks.driver._rig import Rig
from ..record._objects import term
from ..record.steps import Ref
from .no_compiler import NeedsKernel

_SURVEYED_EVENTS = 8


def is_clean(verdict: Verdict) -> bool:
    """After any other, the driver or the library may be in any state."""
    return verdict.outcome in ("pass", "unsupported", "info") or isinstance(verdict, NeedsKernel)


class Executor:
    def __init__(self, device: xb.Device, backend: Backend, info: DeviceInfo, seed: int) -> None:
        self._device, self._backend, self._info, self._seed = device, backend, info, seed
        self._bench = Bench(backend, info)
        self.abandoned: list[object] = []
        """What failed checks held. Releasing it could block, or be undefined."""

    def run(self, check: Check, one_record: bool = False) -> Verdict:
        """Run a check whose needs the device meets. With `one_record`, the last check's record goes on."""
        if not one_record:
            record.begin()
        try:
            return self._run_driver(check) if check.level == "driver" else self._run_library(check)
        except (Verdict, Exception) as error:  # in set-up or clean-up
            return self._verdict(error)

    def survey(self) -> Iterator[tuple[int, int]]:
        """The number in the record, and the status, of the latest events of the check that has gone wrong."""
        rig = next((thing for thing in reversed(self.abandoned) if isinstance(thing, Rig)), None)
        for event in rig.events()[-_SURVEYED_EVENTS:] if rig else ():
            with contextlib.suppress(xb.Error):
                if isinstance(ref := term(event), Ref):
                    yield ref.number, int(event.status)

    def _run_driver(self, check: Check) -> Verdict:
        rig = Rig(Bench(self._backend, self._info) if check.taints else self._bench, self._seed, check.id)
        self.abandoned.append(rig)
        verdict = self._run_body(check, rig)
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

    def _run_body(self, check: Check, subject: object) -> Verdict:
        try:
            check.body(subject, *check.arguments)
        except BaseException as error:
            return self._verdict(error)
        return Verdict("pass", "")

    def _verdict(self, error: BaseException) -> Verdict:
        verdict: Verdict
        if isinstance(error, NeedsKernel):
            verdict = NeedsKernel()
        elif isinstance(error, Verdict):
            verdict = Verdict(error.outcome, error.message)
        elif isinstance(error, xb.Unsupported):
            verdict = Verdict("unsupported", str(error))
        else:
            record.escaped(error)
            frames = traceback.extract_tb(error.__traceback__)
            path = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[1:][-6:])
            verdict = Verdict(
                "fail", f"expected: no error\nhappened: {type(error).__name__}: {error} ({path})"
            )
        if not is_clean(verdict):
            self.abandoned.append(error)  # its traceback holds the check's variables
        return verdict
