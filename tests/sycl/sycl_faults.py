"""A planted fault for each check that the SYCL plugin brings. Run it to print their verdicts as JSON."""

import contextlib
import faulthandler
import json
import os
import threading
import time

import xbackend as xb
from xbackend.plugin import COMPLETE
from xbackend.testing import resolve_device
from xbackend_conformance._check import all_checks
from xbackend_conformance._patterns import select

CHECKS = [check for check in all_checks().values() if check.backends == {"sycl"}]
OWN = ("host_task", "shortcut_copy", "prefetch", "advise")
KINDS = ("kernel", "write", "copy", "fill", "read", *OWN)
FAULTS = {}


def plant(catches, name=None, **settings):
    def register(cls):
        checks = select(CHECKS, "driver", [f"driver.{id}" for id in catches.split()])
        FAULTS[name or cls.__name__] = type(name or cls.__name__, (cls,), {"checks": checks, **settings})
        return cls

    return register


class Sound:
    """Goes in front of the plugin's session, and avoids the real runtime's faults."""

    def enqueue(self, kind, queue, wait_for, submit):
        return submit(queue, wait_for)

    def _command(self, kind, method, queue, *arguments):
        *arguments, wait_for = arguments
        return self.enqueue(kind, queue, list(wait_for), lambda on, after: method(on, *arguments, after))

    def write(self, *arguments):
        return self._command("write", super().write, *arguments)

    def read(self, *arguments):
        return self._command("read", super().read, *arguments)

    def copy(self, *arguments):
        return self._command("copy", super().copy, *arguments)

    def fill(self, *arguments):
        return self._command("fill", super().fill, *arguments)

    def barrier(self, *arguments):
        return self._command("barrier", super().barrier, *arguments)

    def host_task(self, queue, call, wait_for):
        if queue is self._task_queue:  # a gate or a callback
            return super().host_task(queue, call, wait_for)
        return self._command("host_task", super().host_task, queue, call, wait_for)

    def prefetch(self, *arguments):
        return self._command("prefetch", super().prefetch, *arguments)

    def advise(self, *arguments):
        return self._command("advise", super().prefetch, *arguments)

    def shortcut_copy(self, queue, target, source, nbytes, wait_for):
        return self._command("shortcut_copy", super().copy, queue, target, 0, source, 0, nbytes, wait_for)

    def kernel(self, program, name):
        kernel = super().kernel(program, name)
        launch = kernel.launch
        kernel.launch = lambda *arguments: self._command("kernel", launch, *arguments)
        return kernel

    def wait(self, events):
        while self._closed_gates and any(self.status(event) > COMPLETE for event in events):
            time.sleep(0.001)
        super().wait(events)

    def run_early(self, submit, queue):
        """A check gives the device time to run what it wrongly would, but not a thread that needs the GIL."""
        event = submit(queue, [])
        if self.kind == "host_task":
            self.wait([event])
        return event

    def elsewhere(self):
        return self.create_queue(out_of_order=True)


# Order


class IgnoresWaitList(Sound):
    def enqueue(self, kind, queue, wait_for, submit):
        return self.run_early(submit, queue) if kind == self.kind else submit(queue, wait_for)


class EventEndsAtOnce(Sound):
    def enqueue(self, kind, queue, wait_for, submit):
        event = submit(queue, wait_for)
        return self.marker(self.elsewhere(), []) if kind == self.kind else event


class LeavesItsQueue(Sound):
    """A command with no wait list takes a shortcut past the others."""

    def enqueue(self, kind, queue, wait_for, submit):
        if kind != self.kind or wait_for or not self.gated:
            return submit(queue, wait_for)
        event = self.run_early(submit, self.elsewhere())
        super(Sound, self).barrier(queue, [event])
        return event

    @property
    def gated(self):
        return bool(self._closed_gates) or self.kind in OWN


for _kind in OWN:
    _name = _kind.title().replace("_", "")
    plant(
        f"user_event.holds_back[{_kind}] wait_list.holds_back[{_kind}]", f"{_name}IgnoresWaitList", kind=_kind
    )(IgnoresWaitList)
    plant(f"wait_list.accepts_any_command[{_kind}]", f"{_name}EndsAtOnce", kind=_kind)(EventEndsAtOnce)
for _kind in KINDS:
    _catches = [
        f"host_task.holds_back_{way}[{_kind}]"
        for way in ("in_order_queue", "through_kernel", "through_barrier")
    ]
    _catches += [f"queue.in_order_follows_running_kernel[{_kind}]"] * (_kind in OWN)
    plant(" ".join(_catches), f"{_kind.title().replace('_', '')}LeavesItsQueue", kind=_kind)(LeavesItsQueue)
plant("host_task.takes_turns_with_device", "HostTaskRunsEarly", kind="host_task")(IgnoresWaitList)
plant("host_task.completes_on_return", "HostTaskEndsOnStart", kind="host_task")(EventEndsAtOnce)


@plant("host_task.barrier_waits_for_it host_task.queue_wait_blocks")
class QueueForgetsHostTasks(Sound):
    def enqueue(self, kind, queue, wait_for, submit):
        return submit(self.elsewhere() if kind == "host_task" else queue, wait_for)


@plant("wait_list.holds_across_contexts")
class DropsEventsOfOtherContexts(Sound):
    foreign = None

    def marker(self, queue, wait_for):
        self.foreign = super().marker(queue, wait_for)
        return self.foreign

    def enqueue(self, kind, queue, wait_for, submit):
        return submit(queue, [event for event in wait_for if event is not self.foreign])


@plant("wait_list.tells_direct_dependencies")
class ListsOnlyFirstDependency(Sound):
    def enqueue(self, kind, queue, wait_for, submit):
        return submit(queue, wait_for[:1])


@plant("host_task.wait_blocks_no_submission")
class WaitsUnderItsLock(Sound):
    lock = threading.Lock()

    def enqueue(self, kind, queue, wait_for, submit):
        with self.lock:
            return submit(queue, wait_for)

    def wait(self, events):
        with self.lock:
            super().wait(events)


# Host tasks and hints


@plant("host_task.runs_once")
class CallsHostTaskTwice(Sound):
    def host_task(self, queue, call, wait_for):
        return super().host_task(queue, lambda: (call(), call()), wait_for)


@plant("callback.fires_on_completion")
class LosesCallbacks(Sound):
    def set_callback(self, event, status, callback):
        pass


@plant("hint.keeps_contents")
class HintDiscardsPage(Sound):
    def prefetch(self, queue, memory, nbytes, wait_for):
        return self.fill(queue, memory, 0, 4096, b"\0", wait_for)

    advise = prefetch


# Asynchronous errors


class FiltersErrors(Sound):
    def queue_with_handler(self, handler):
        return super().queue_with_handler(self.filter(handler))


@plant("async_error.reaches_handler")
class SwallowsErrors(FiltersErrors):
    def filter(self, handler):
        return lambda code: None


@plant("async_error.every_one_is_reported")
class KeepsOneError(FiltersErrors):
    def filter(self, handler):
        handlers = iter([handler])
        return lambda code: next(handlers, bool)(code)


@plant("async_error.goes_to_own_queue")
class HasOneHandler(FiltersErrors):
    def filter(self, handler):
        self.latest = handler
        return lambda code: self.latest(code)


@plant("async_error.consumed_once")
class ReportsErrorsAgain(FiltersErrors):
    def filter(self, handler):
        self.again = []
        return lambda code: (handler(code), self.again.append(lambda: handler(code)))

    def throw_asynchronous(self, queue):
        for report in self.again:
            report()
        super().throw_asynchronous(queue)


@plant("async_error.kept_by_plain_wait")
class WaitThrows(Sound):
    def finish(self, queue):
        self.queue_wait_and_throw(queue)


def hunt():
    """Run everything in one process, and plant a fault by changing the session's class.

    The session is also its own `native_events`, so that one class can alter both.
    """
    from xbackend_conformance._verdicts import Verdict, set_poll_limit
    from xbackend_conformance.runner.execute import Executor

    device = xb.devices(os.environ["XBACKEND"])[0]
    _, info = resolve_device(device)
    from xbackend_sycl._native_events import SyclNativeEvents
    from xbackend_sycl._session import SyclSession

    real, verdicts = type("Real", (SyclSession, SyclNativeEvents), {}), {}
    session = type("Planted", (Sound, real), {})(info)
    session.native_events = session._session = session
    executor = Executor(device, type("OneSession", (), {"open": lambda *_: session})(), info, seed=0)

    def run(fault, check):
        faulthandler.dump_traceback_later(60, exit=True)
        session.__class__, left = type("Planted", (fault, real), {}), len(executor.abandoned)
        verdict = executor.run(check)
        verdicts.setdefault(fault.__name__, {})[check.id] = verdict.outcome, verdict.message
        session.__class__ = type("Planted", (Sound, real), {})
        for rig in executor.abandoned[left : left + 1]:
            with contextlib.suppress(Exception, Verdict):
                rig.finish()

    for check in CHECKS:
        run(Sound, check)
    set_poll_limit(0.1)  # from here on, what is waited for never comes
    for fault in FAULTS.values():
        for check in fault.checks:
            run(fault, check)
    print(json.dumps(verdicts), flush=True)
    os._exit(0)


if __name__ == "__main__":
    hunt()
