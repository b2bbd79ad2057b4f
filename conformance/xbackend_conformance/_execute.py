"""Runs checks in this process, and turns each ending into an outcome."""

from __future__ import annotations

import traceback
from pathlib import Path

import xbackend as xb
from xbackend.plugin import Backend, DeviceInfo

from . import record
from ._check import Check
from ._verdicts import Verdict
from .driver._bench import Bench
from .driver._rig import Rig

CLEAN_OUTCOMES = ("pass", "unsupported", "info")
"""After any other, the driver or the library may be in any state."""


class Executor:
    def __init__(self, device: xb.Device, backend: Backend, info: DeviceInfo, seed: int) -> None:
        self._device, self._backend, self._info, self._seed = device, backend, info, seed
        self._bench = Bench(backend, info)
        self.abandoned: list[object] = []
        """What failed checks held. Releasing it could block, or be undefined."""

    def run(self, check: Check) -> Verdict:
        """Run a check whose needs the device meets."""
        record.begin()
        try:
            return self._run_driver(check) if check.level == "driver" else self._run_library(check)
        except (Verdict, Exception) as error:  # in set-up or clean-up
            return self._verdict(error)

    def _run_driver(self, check: Check) -> Verdict:
        rig = Rig(Bench(self._backend, self._info) if check.taints else self._bench, self._seed, check.id)
        self.abandoned.append(rig)
        verdict = self._run_body(check, rig)
        if verdict.outcome in CLEAN_OUTCOMES and not check.taints:
            rig.close()
            self.abandoned.remove(rig)
        return verdict

    def _run_library(self, check: Check) -> Verdict:
        context = xb.open(self._device)
        self.abandoned.append(context)
        verdict = self._run_body(check, context)
        if verdict.outcome in CLEAN_OUTCOMES:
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
        if isinstance(error, Verdict):
            verdict = Verdict(error.outcome, error.message)
        elif isinstance(error, xb.Unsupported):
            verdict = Verdict("unsupported", str(error))
        else:
            record.expected(record.code(error) == 0, "no error")
            frames = traceback.extract_tb(error.__traceback__)
            path = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[1:][-6:])
            verdict = Verdict(
                "fail", f"expected: no error\nhappened: {type(error).__name__}: {error} ({path})"
            )
        if verdict.outcome not in CLEAN_OUTCOMES:
            self.abandoned.append(error)  # its traceback holds the check's variables
        return verdict
