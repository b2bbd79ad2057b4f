"""The SYCL plugin on drivers that are lazy, fail or have two devices, and on other releases of dpctl."""

import ctypes
import gc
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import xbackend as xb
from xbackend.plugin import LocalMemory, load_backend
from xbackend.testing import build_source, resolve_device

pytestmark = pytest.mark.backend("sycl")
ROUTES = pytest.mark.parametrize("source", [None, "spirv"], ids=["opencl", "as_level_zero"])
SPIRV = Path(__file__).parents[1] / "compile" / "spirv" / "bare.spv"


@pytest.fixture
def session(ctx):
    return load_backend("sycl").adopt(ctx.queue.native())[1]


@ROUTES
def test_a_lazy_driver_makes_progress(layered, source):
    layered("lazy_driver", XBACKEND_SYCL_SOURCE=source)


@ROUTES
def test_a_command_that_fails_in_the_runtime_ends_as_failed(layered, source):
    layered("failed_command", XBACKEND_SYCL_SOURCE=source)


@ROUTES
def test_a_failed_wait_is_an_error_and_no_abort(layered, source):
    layered("failed_waits", XBACKEND_SYCL_SOURCE=source)


def test_both_devices_of_a_platform_keep_options_and_share_the_default_context(layered):
    layered("two_devices", LAYER_TWO_DEVICES=1)


def test_a_wrapped_context_of_two_devices_keeps_options(ctx):
    import dpctl

    halves = ctx.queue.native().sycl_device.create_sub_devices(partition=(1, 1))
    context = dpctl.SyclContext(halves)
    source = "kernel void k(global int *x) { *x = sizeof(1.0); }"
    for half in halves:
        with xb.wrap(dpctl.SyclQueue(context, half)) as wrapped:
            x = wrapped.zeros(1, "i4")
            wrapped.program(source, options="-cl-single-precision-constant")["k"](x, global_size=1)
            assert x.get()[0] == 4


@pytest.mark.parametrize("version", ["0.22.0", "0.23.0dev0+5.g04682dd417", "1.0.0", "unknown"])
def test_another_release_of_dpctl_is_refused(ctx, version, monkeypatch):
    queue = ctx.queue.native()
    monkeypatch.setattr("dpctl.__version__", version)
    for use in (load_backend("sycl").devices, lambda: load_backend("sycl").adopt(queue)):
        with pytest.raises(xb.BackendUnavailable, match=r"dpctl>=0\.22\.1,<0\.23, and this is dpctl"):
            use()
    assert load_backend("sycl").adopt("another binding's") is None


def test_a_missing_function_is_named(ctx):
    from xbackend_sycl import _capi

    with pytest.raises(xb.BackendUnavailable, match="lack DPCTLQueue_Nonesuch"):
        _capi.declare("Queue_Nonesuch", None)


def test_the_description(ctx):
    backend = load_backend("sycl")
    info, session, _ = backend.adopt(ctx.queue.native())
    assert info.compute_units >= 1 and ("cl_khr_fp64" in info.extensions) == ("fp64" in info.capabilities)
    kernel = session.kernel(session.build_spirv(SPIRV.read_bytes(), ()), "scale")
    arguments = [None, None, bytes(4)]
    with pytest.raises(xb.Error, match="refused to launch"):
        kernel.launch(session.create_queue(), arguments, (info.max_global_size + 1,), None, None, ())


@ROUTES
def test_a_module_that_fails_to_build_has_a_log(ctx, source, monkeypatch):
    monkeypatch.setenv("XBACKEND_SYCL_SOURCE", source or "")
    session = load_backend("sycl").adopt(ctx.queue.native())[1]
    with pytest.raises(xb.BuildError) as caught:
        session.build_spirv(SPIRV.read_bytes(), ["-no-such-option"])
    assert "-no-such-option" in caught.value.log


def test_a_fill_of_more_elements_than_a_launch_takes(ctx, session, monkeypatch):
    monkeypatch.setattr("xbackend_sycl._session.MOST_ITEMS", 7)
    # The context's queue, since releasing one of this kind just after its work can hang the driver.
    queue = session.interop.adopt(ctx.create_queue(out_of_order=True).native()).handle
    memory, array = session.allocate_shared(128)
    array[:] = 0
    session.wait([session.fill(queue, memory, 4, 120, b"\1\2", ())])
    assert array.tolist() == [0] * 4 + [1, 2] * 60 + [0] * 4


def test_dropping_a_handle_runs_no_python(session):
    """Ctrl-C in a `__del__` of Python's would be lost."""
    handles, frames = [session.marker(queue := session.create_queue(), ())], []
    session.finish(queue)
    from xbackend_sycl import _opencl

    native = _opencl._native_event(handles[0])
    _opencl._cl.clRetainEvent(native)

    def references():
        return ctypes.c_uint.from_buffer_copy(_opencl._info(_opencl._cl.clGetEventInfo, native, 0x11D2)).value

    session.wait([session.marker(queue, ())])
    before = references()
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    handles.clear()
    sys.setprofile(None)
    assert not frames and references() < before
    _opencl._cl.clReleaseEvent(native)


@pytest.mark.usefixtures("no_collections")
def test_a_kernel_stays_right_wherever_ctrl_c_lands(ctx, session):
    source = """kernel void k(global int *x, int4 v, int k, local int *scratch) {
        if (!get_global_id(0)) vstore4((int4)(v.w, k, get_global_size(0), get_local_size(0)), 0, x);
    }"""
    program = build_source(session, resolve_device(ctx.device)[1], source, ())
    kernel, queue = session.kernel(program, "k"), session.create_queue()
    memory, array = session.allocate_shared(16)

    def launch(n):
        arguments = [memory, np.full(4, n, "i4").tobytes(), np.int32(n).tobytes(), LocalMemory(4 * n)]
        return kernel.launch(queue, arguments, (8 * n,), (n,), None, ())

    def interrupt_after(steps):
        def trace(frame, event, _):
            if next(steps) == 0:
                raise KeyboardInterrupt
            return trace

        return trace

    for step in range(1000):
        launch(2)
        sys.settrace(interrupt_after(iter(range(step, -1, -1))))
        try:
            launch(4)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        n = 2 + step % 2 * 2
        session.wait([launch(n)])
        assert array.view("i4").tolist() == [n, n, 8 * n, n]
    session.finish(queue)
    assert 20 < step < 999


@pytest.mark.parametrize("call", ["wait", "finish"])
def test_a_wait_behind_a_foreign_host_task_blocks_no_submission(session, call):
    queue, other, memory, gate = (
        session.create_queue(),
        session.create_queue(),
        session.allocate(8),
        session.native_events.user_event(),
    )
    held = session.copy(queue, memory, 0, memory, 4, 4, [gate])
    with ThreadPoolExecutor(2) as threads:
        waiter = (
            threads.submit(session.wait, [held]) if call == "wait" else threads.submit(session.finish, queue)
        )
        try:
            for _ in range(10):
                assert not wait([waiter], 0.005).done
                threads.submit(session.fill, other, memory, 4, 4, b"1", ()).result(30)
        finally:
            session.native_events.set_user_event(gate, 0)
        waiter.result()
    assert session.status(held) == 0
    session.finish(other)


def test_native_memory_carries_the_queue_and_may_be_written(ctx):
    x, queue = ctx.zeros(4, "i4"), ctx.create_queue()
    memory = x[1:].native(queue=queue)
    assert memory.sycl_queue == queue.native() and memory.nbytes == 12
    for exported in (x, memory):
        assert exported.__sycl_usm_array_interface__["data"][1] is False


def test_memory_that_says_it_is_read_only_is_not_written(ctx):
    x = ctx.zeros(4, "i4")
    described = x.__sycl_usm_array_interface__
    described["data"] = described["data"][0], True
    wrapped = ctx.wrap(SimpleNamespace(__sycl_usm_array_interface__=described))
    for again in (wrapped, ctx.wrap(wrapped.native())):
        with pytest.raises(xb.ArgumentError, match="read-only"):
            ctx.queue.fill(again, 1)
    ctx.queue.fill(ctx.wrap(x.native()), 1).wait()


def test_level_zeros_build_log_is_fetched_and_freed(ctx, library):
    """No Level Zero device is at hand, so this holds only our calls against a stand-in for its loader."""
    from xbackend_sycl import _level_zero

    ze = ctypes.CDLL(library("ze_loader.c", "libze_loader.so.1"))
    assert _level_zero.spirv_log(1, 2, b"\0module", ["-a", "-b"]) == "device 2: 7 bytes with '-a -b'"
    assert ctypes.c_int.in_dll(ze, "logs").value == 0
