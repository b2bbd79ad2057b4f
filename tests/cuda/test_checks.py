"""The suite on CUDA: its own checks catch planted faults, and the others blame nothing that CUDA allows."""

import pytest

import xbackend as xb
from xbackend.plugin import ForwardingSession
from xbackend.testing import resolve_device
from xbackend_conformance import _verdicts
from xbackend_conformance._check import all_checks
from xbackend_conformance.checks.cuda import _native
from xbackend_conformance.checks.driver._rig import Rig
from xbackend_conformance.fuzz.session import SessionDriver
from xbackend_conformance.runner.execute import Executor

SUCCESS, NOT_READY, DEFAULT_STREAM = 0, 600, 1


def answers(code):
    return lambda call, name, *arguments: (_native._driver().CUresult(code),)


def launches_too(call, name, *arguments):
    result = call(name, *arguments)
    call("cuGraphLaunch", result[1], DEFAULT_STREAM)
    call("cuStreamSynchronize", DEFAULT_STREAM)
    return result


def overwrites(call, name, memory, stream):
    call("cuMemsetD8Async", memory, 9, 16, DEFAULT_STREAM)
    return call("cuStreamSynchronize", DEFAULT_STREAM)


does_nothing = answers(SUCCESS)
FAULTS = {
    "graph_launch.capture_runs_nothing": ("cuGraphInstantiate", launches_too),
    "graph_launch.keeps_stream_order": ("cuGraphLaunch", does_nothing),
    "graph_launch.follows_earlier_launch": ("cuGraphLaunch", does_nothing),
    "graph_launch.destroyed_in_flight": ("cuGraphLaunch", does_nothing),
    "stream.wait_ignores_later_record": ("cuStreamWaitEvent", does_nothing),
    "stream.unrecorded_event": ("cuEventQuery", answers(NOT_READY)),
    "stream.query_and_synchronize": ("cuStreamSynchronize", does_nothing),
    "stream.no_time_while_pending": ("cuEventElapsedTime", does_nothing),
    "stream.host_function_holds_back": ("cuLaunchHostFunc", does_nothing),
    "stream.default_takes_turns[default_first]": ("cuMemsetD8Async", does_nothing),
    "stream.default_takes_turns[default_second]": ("cuStreamWaitEvent", does_nothing),
    "stream.freed_memory_is_not_reused_early": ("cuMemFreeAsync", overwrites),
    "user_event.holds_back[graph_launch]": ("cuGraphLaunch", does_nothing),
    "wait_list.holds_back[write_value]": ("cuStreamWriteValue32", does_nothing),
    "wait_list.accepts_any_command[host_function]": ("cuLaunchHostFunc", does_nothing),
}


def run(executor, id):
    """Return a check's outcome, and end what it has left pending."""
    outcome = executor.run(all_checks()[f"driver.{id}"]).outcome
    for rig in executor.abandoned:
        if isinstance(rig, Rig):
            rig.close()
    executor.abandoned.clear()
    return outcome


@pytest.mark.backend("cuda")
def test_each_of_cudas_checks_passes_and_can_fail(selector, monkeypatch):
    own = [id.removeprefix("driver.") for id, each in all_checks().items() if each.backends == {"cuda"}]
    assert {id for id in own if id.startswith(("graph_launch.", "stream."))} <= FAULTS.keys()
    executor, real = Executor(device := xb.devices(selector)[0], *resolve_device(device), 0), _native._result
    assert {id: run(executor, id) for id in FAULTS} == dict.fromkeys(FAULTS, "pass")

    def faulty(rig, name, *arguments):
        if name == function:
            return fault(lambda *given: real(rig, *given), name, *arguments)
        return real(rig, name, *arguments)

    monkeypatch.setattr(_native, "_result", faulty)
    outcomes = {}
    for id, (function, fault) in FAULTS.items():  # noqa: B007
        outcomes[id] = run(executor, id)
    assert outcomes == dict.fromkeys(FAULTS, "fail")


class LikeCuda(ForwardingSession):
    """A read waits for its queue, as CUDA's into pageable memory does."""

    def __init__(self, inner):
        super().__init__(inner)
        self.native_events.are_stream_operations = True

    def read(self, queue, memory, offset, target, wait_for):
        self.wait([event := super().read(queue, memory, offset, target, wait_for)])
        return event


class Wrapping:
    def __init__(self, selector):
        self.device = xb.devices(selector)[0]
        self.real, self.info = resolve_device(self.device)

    def open(self, info):
        return LikeCuda(self.real.open(info))


@pytest.mark.backend("opencl:intel")
def test_a_call_that_waits_for_a_gate_is_no_fault(selector, monkeypatch):
    backend = Wrapping(selector)
    executor = Executor(backend.device, backend, backend.info, 0)
    monkeypatch.setattr(_verdicts, "_poll_seconds", 0.2)
    assert run(executor, "user_event.holds_back[read]") == "info"
    for id in "user_event.set_only_once", "user_event.keeps_failure_status", "callback.registers_from_inside":
        assert run(executor, id) == "unsupported"


@pytest.mark.backend("opencl:intel")
def test_random_programs_have_no_gates_that_could_stall_them(selector):
    backend = Wrapping(selector)
    plain, like_cuda = (
        SessionDriver(each, backend.info).offer().features for each in (backend.real, backend)
    )
    assert plain - like_cuda == {"user_event", "set_user_event", "late_user_event", "no_pause"}
