"""Submits what dpctl has no call for: host tasks, and hints that have dependencies.

Only the conformance suite comes here. It builds the few C++ values that the runtime takes by hand, and a
synchronous exception ends the process, which the suite reports as a crash.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from typing import Any

from . import _capi
from ._capi import Event, bind, declare
from ._runtime import OBJECT_BYTES

_p = c_void_p
_Object = ctypes.c_char * OBJECT_BYTES


class _Function(ctypes.Structure):
    """libstdc++'s `std::function`. It calls `invoke` with the address of `target`."""

    _fields_ = (("target", c_size_t * 2), ("manage", _p), ("invoke", _p))


class _GroupFunction(ctypes.Structure):
    _fields_ = (("target", _p), ("invoke", CFUNCTYPE(None, _p, _p)))


class _Location(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("function", c_char_p), ("line", c_uint32), ("column", c_uint32))


_NOWHERE, _DEFAULT_SUBMISSION = byref(_Location()), byref(c_int())
_VECTOR, _LOCATION = "RKSt6vectorINS0_5eventESaIS{}_EE", "RKNS0_6detail13code_locationE"


def _member(name: str, *parameters: Any) -> Any:
    return bind("_ZN4sycl3_V1" + name, None, *parameters, blocks=True)


# One that returns an event takes the address for it first.
_submit = bind(
    "_ZNK4sycl3_V15queue22submit_with_event_implERKNS0_6detail19type_erased_cgfo_ty"
    "ERKNS2_3_V114SubmissionInfoERKNS2_13code_locationEb",
    None, _p, _p, _p, _p, _p, c_bool, blocks=True,
)  # fmt: skip
_shortcut_copy = _member(
    f"5queue6memcpyEPvPKvm{_VECTOR.format(6)}{_LOCATION}", _p, _p, _p, _p, c_size_t, _p, _p
)
_shortcut_barrier = _member(
    f"5queue25ext_oneapi_submit_barrierE{_VECTOR.format(3)}{_LOCATION}", _p, _p, _p, _p
)
throw_asynchronous = _member("5queue18throw_asynchronousEv", _p)
_wait_and_throw = _member(f"5queue20wait_and_throw_proxyE{_LOCATION}", _p, _p)
_depends_on = _member(f"7handler10depends_onE{_VECTOR.format(3)}", _p, _p)
_set_host_task = _member("7handler11SetHostTaskESt8functionIFvvEE", _p, _p)
_prefetch = _member("7handler8prefetchEPKvm", _p, _p, c_size_t)
_advise = _member("7handler10mem_adviseEPKvmi", _p, _p, c_size_t, c_int)
_end_time = bind(
    "_ZNK4sycl3_V15event18get_profiling_infoINS0_4info15event_profiling11command_endEEE"
    "NS0_6detail28is_event_profiling_info_descIT_E11return_typeEv",
    None,
)
_new = bind("_Znwm", _p, c_size_t)
_default_event = declare("Event_Create", Event)

# `manage(to, from, operation)` copies a target if the operation is 2, and destroys it in place if it is 3.
# The runtime may do either under a lock, where Python would wait for the GIL. Only the first eight bytes of
# our targets matter, and they need no destructor, so moving that many 4-byte characters does both.
_MANAGE = ctypes.cast(ctypes.CDLL(None).wmemmove, _p)

_tasks: dict[int, Callable[[], object]] = {}
_task_numbers = itertools.count()
_run_task = CFUNCTYPE(None, POINTER(c_size_t))(lambda target: _tasks[target[0]]() and None)
_UNPROFILED = _default_event()


def _vector(events: Sequence[Event]) -> Any:
    """A `std::vector` that borrows the events."""
    items = (_Object * len(events))(*(_Object.from_address(event.value or 0) for event in events))
    start, end = ctypes.addressof(items), ctypes.addressof(items) + ctypes.sizeof(items)
    vector: Any = (_p * 3)(start, end, end)
    vector.items = items
    return vector


def _new_event(function: Any, *arguments: object) -> Event:
    function(address := _new(OBJECT_BYTES), *arguments)
    return Event(address)


def _group(queue: c_void_p, wait_for: Sequence[Event], command: Any, *arguments: object) -> Event:
    """`queue.submit([&](handler &h) { h.depends_on(wait_for); h.command(arguments...); })`."""

    def describe(_: object, handler: int) -> None:
        _depends_on(handler, dependencies)
        command(handler, *arguments)

    dependencies, group = _vector(wait_for), _GroupFunction(None, CFUNCTYPE(None, _p, _p)(describe))
    return _new_event(_submit, queue, byref(group), _DEFAULT_SUBMISSION, _NOWHERE, True)


def host_task(queue: c_void_p, call: Callable[[], object], wait_for: Sequence[Event]) -> Event:
    """`call` is never dropped, since a faulty runtime may make it twice."""
    _tasks[number := next(_task_numbers)] = call
    task = _Function((number, 0), _MANAGE, ctypes.cast(_run_task, _p))
    return _group(queue, wait_for, _set_host_task, byref(task))


def throwing_task(queue: c_void_p, wait_for: Sequence[Event]) -> Event:
    """Python can't throw, so this task asks a default event for its time, which throws `errc::invalid`."""
    event = (c_size_t * 2).from_address(_UNPROFILED.value)
    task = _Function(event, _MANAGE, ctypes.cast(_end_time, _p))
    return _group(queue, wait_for, _set_host_task, byref(task))


def prefetch(queue: c_void_p, address: int, nbytes: int, wait_for: Sequence[Event]) -> Event:
    return _group(queue, wait_for, _prefetch, address, nbytes)


def advise(queue: c_void_p, address: int, nbytes: int, wait_for: Sequence[Event]) -> Event:
    """Advice 0, the default behaviour, is the only one that SYCL defines."""
    return _group(queue, wait_for, _advise, address, nbytes, 0)


def shortcut_copy(queue: c_void_p, target: int, source: int, nbytes: int, wait_for: Sequence[Event]) -> Event:
    return _new_event(_shortcut_copy, queue, target, source, nbytes, _vector(wait_for), _NOWHERE)


def shortcut_barrier(queue: c_void_p, wait_for: Sequence[Event]) -> Event:
    return _new_event(_shortcut_barrier, queue, _vector(wait_for), _NOWHERE)


# Asynchronous errors

_Handler = CFUNCTYPE(None, c_int)
_create_queue = declare("Queue_Create", _p, _p, _p, _Handler, c_int)
_delete_queue = declare("Queue_Delete", None, _p)
_handlers: list[object] = []  # never dropped, since a queue may outlive every handle of ours
_IN_ORDER = 1 << 1

event_wait_and_throw = declare("Event_WaitAndThrow", None, _p, blocks=True)


def queue_wait_and_throw(queue: c_void_p) -> None:
    _wait_and_throw(queue, _NOWHERE)


def queue_with_handler(context: Any, device: Any, handler: Callable[[int], object]) -> Any:
    """An in-order dpctl queue. `handler` is given the `errc` of each asynchronous error."""
    _handlers.append(native_handler := _Handler(lambda code: handler(code) and None))
    if not (ref := _create_queue(context.addressof_ref(), device.addressof_ref(), native_handler, _IN_ORDER)):
        raise _capi.refused("create a queue")
    try:
        return _capi.python_object("SyclQueue", ref)
    finally:
        _delete_queue(ref)


# Wait lists

_wait_list = declare("Event_GetWaitList", _p, _p)
_length = declare("EventVector_Size", c_size_t, _p)
_item = declare("EventVector_GetAt", Event, _p, c_size_t)
_delete_list = declare("EventVector_Delete", None, _p)
_same_event = bind("_ZNK4sycl3_V15eventeqERKS1_", c_bool, _p, _p)


def lists(event: Event, other: Event) -> bool:
    """Whether `other` is in `event.get_wait_list()`."""
    if not (listed := _wait_list(event)):
        raise _capi.refused("give an event's wait list")
    try:
        return any(_same_event(_item(listed, index), other) for index in range(_length(listed)))
    finally:
        _delete_list(listed)
