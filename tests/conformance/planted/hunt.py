"""Runs checks with no fault, then with each planted one, and prints a line of JSON for each.

Everything shares one process, since a new worker for each of 300 red checks would take minutes. So after
each check the fault is taken out again, and what the check left behind is brought to an end.
"""

import contextlib
import faulthandler
import json
import os
import sys

import xbackend as xb
from xbackend.plugin import ForwardingSession
from xbackend.testing import resolve_device
from xbackend_conformance._verdicts import Verdict, set_poll_limit
from xbackend_conformance.checks.driver._rig import Rig
from xbackend_conformance.runner.execute import Executor
from xbackend_conformance.runner.limits import DEFAULT_TIMEOUT, Limits

from . import call_faults
from .faults import FAULTS, GATED
from .wrapper import IgnoresGates, Wrapper

SHORT_POLL = 0.1  # with a fault planted, most of what is waited for never comes


class SwitchedBackend:
    def __init__(self, real):
        self.real, self.fault, self.sessions = real, Wrapper, []

    def open(self, device):
        self.sessions.append(session := ForwardingSession(self.fault(self.real.open(device))))
        return session

    def switch(self, fault):
        self.fault = fault
        call_faults.install(fault)
        for session in self.sessions:
            session.inner = fault(session.inner.inner)


def hunt(base, *names):
    """Plant the faults that have these names, or all of them."""
    device = xb.devices(base)[0]
    real, info = resolve_device(device)
    backend = SwitchedBackend(real)
    executor = Executor(device, backend, info, seed=0)
    faults = [fault for fault in FAULTS.values() if fault.base == base]
    faults = [fault for fault in faults if not names or fault.__name__ in names]

    def run(fault, check):
        faulthandler.dump_traceback_later(60, exit=True)
        backend.switch(fault)
        left = len(executor.abandoned)
        verdict = executor.run(check)
        outcome = "inconclusive" if verdict.culprit else verdict.outcome  # as the runner reports it
        print(json.dumps([fault.__name__, check.id, outcome, verdict.message]), flush=True)
        backend.switch(fault.faultless())
        for rig in executor.abandoned[left:]:
            if isinstance(rig, Rig):
                with contextlib.suppress(Exception, Verdict):
                    rig.finish()
        return outcome

    controls = {(fault.faultless(), check.id): check for fault in faults for check in fault.checks}
    for (faultless, _), check in controls.items():
        run(faultless, check)
    set_poll_limit(SHORT_POLL)
    for fault in faults:
        for check in fault.checks:
            if run(fault, check) == "inconclusive":  # on a busy machine, its set-up may need longer
                set_poll_limit(Limits.of(DEFAULT_TIMEOUT).poll)
                run(fault, check)
                set_poll_limit(SHORT_POLL)
    if base == "opencl:intel" and not names:
        for check in GATED:
            run(IgnoresGates, check)
    os._exit(0)


if __name__ == "__main__":
    hunt(*sys.argv[1:])
