"""What CUDA has in place of user events and callbacks, which the conformance suite tests.

The library itself uses no such user event. While one holds a stream, a call that waits for the whole device,
such as another library's `cudaFree`, would wait for ever.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

from xbackend import Unsupported
from xbackend.plugin import COMPLETE, Handle, NativeEvents

from ._capi import Context, check, cu
from ._direct import pointer
from ._streams import Event, Stream

_MAPPED = 2
_AT_LEAST = 0
_FLAGS_AT_ONCE = 1 << 16

_callbacks: dict[int, Callable[[], object]] = {}
_keys = itertools.count(1)
_call_back = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda key: _callbacks.pop(key)())


class UserEvent(Event):
    """A flag in pinned memory, for which streams wait."""

    native = None

    def __init__(self, address: int) -> None:
        self.flag = ctypes.c_uint32.from_address(address)
        self.flag.value = 0

    @property
    def is_set(self) -> bool:
        return bool(self.flag.value)

    def hold(self, stream: Any) -> None:
        """Make a stream's later work wait for it. The context must be current."""
        check(cu.cuStreamWaitValue32(stream, ctypes.addressof(self.flag), 1, _AT_LEAST))

    def wait(self) -> None:
        while not self.is_set:
            time.sleep(1e-4)


@functools.cache
def _unused_flags(context: Context) -> list[int]:
    """A flag is never freed or used again, since a stream may look at it after its event has gone."""
    return []


class CudaNativeEvents(NativeEvents):
    are_stream_operations = True

    def __init__(self, context: Context) -> None:
        self._context = context

    def user_event(self) -> Handle:
        flags = _unused_flags(self._context)
        if not flags:
            first = int(self._context.call(cu.cuMemHostAlloc, 4 * _FLAGS_AT_ONCE, _MAPPED))
            flags += range(first, first + 4 * _FLAGS_AT_ONCE, 4)
        return UserEvent(flags.pop())

    def set_user_event(self, event: Handle, status: int) -> None:
        if status != COMPLETE:
            raise Unsupported("CUDA can't terminate the commands that wait for an event")
        event.flag.value = 1

    def set_callback(self, event: Handle, status: int, callback: Callable[[Handle, int], None]) -> None:
        """The callback is a host function, in a stream of its own that waits for the event."""
        if status != COMPLETE:
            raise Unsupported("CUDA calls back only when a command has ended")
        key, launch = next(_keys), self._context.driver.call_back
        _callbacks[key] = functools.partial(callback, event, COMPLETE)
        Stream.create(self._context).run([event], lambda stream: launch(stream, _call_back, pointer(key)))
