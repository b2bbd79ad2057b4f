"""Runs each planted fault's checks, and prints one line of JSON for each: hunt.py BASE [FAULT...]

Everything shares one process, since a new worker for each of 300 red checks would take minutes. So after
each check the fault is taken out again, and what the check left behind is brought to an end.
"""

import contextlib
import faulthandler
import json
import os
import sys

from faults import FAULTS
from wrapper import Wrapper

import xbackend as xb
from xbackend._devices import resolve
from xbackend.plugin import ForwardingSession
from xbackend_conformance._check import all_checks
from xbackend_conformance._execute import Executor
from xbackend_conformance._patterns import select
from xbackend_conformance._verdicts import Verdict, set_patience
from xbackend_conformance.driver._rig import Rig


class SwitchedBackend:
    def __init__(self, real):
        self.real, self.fault, self.sessions = real, Wrapper, []

    def open(self, device):
        self.sessions.append(session := ForwardingSession(self.fault(self.real.open(device))))
        return session

    def switch(self, fault):
        self.fault = fault
        for session in self.sessions:
            session.inner = fault(session.inner.inner)


def checks_of(fault):
    return select(all_checks().values(), "driver", [f"driver.{name}" for name in fault.catches])


def hunt(base, names):
    device = xb.devices(f"opencl:{base}")[0]
    real, info = resolve(device)
    backend = SwitchedBackend(real)
    executor = Executor(device, backend, info, seed=0)
    executor.run(all_checks()["driver.event.wait_again"])  # builds the shared kernels with no fault in place
    set_patience(0.1)
    for name, fault in FAULTS.items():
        for check in checks_of(fault) if fault.base == base and name in (names or FAULTS) else ():
            faulthandler.dump_traceback_later(10, exit=True)
            backend.switch(fault)
            left = len(executor.abandoned)
            verdict = executor.run(check)
            print(json.dumps([name, check.id, verdict.outcome, verdict.message]), flush=True)
            backend.switch(Wrapper)
            for rig in executor.abandoned[left:]:
                if isinstance(rig, Rig):
                    with contextlib.suppress(Exception, Verdict):
                        rig.finish()
    os._exit(0)


if __name__ == "__main__":
    hunt(sys.argv[1], sys.argv[2:])
