"""Rounds of work that should leave nothing behind, for the checks of leaks.

They call the plugin's session directly, because the rig would keep every object.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xbackend.plugin import COMPLETE, Handle, ImageFormat, Images

from ... import record
from ..._verdicts import unsupported
from ._data import NBYTES
from ._growth import QUICK, Batches, expect_no_growth
from ._premises import require_driver_events
from ._queue import GROUP, word
from ._rig import Rig


class Rounds:
    """Each public method but the first is a round. It returns the handles that are dropped at its end."""

    def __init__(self, rig: Rig, *, profiling: bool = False, out_of_order: bool = False) -> None:
        self._rig, self._queue = rig, rig.queue(out_of_order, profiling=profiling).handle
        self._memory, self._other = (rig.buffer(rig.random(NBYTES)).handle for _ in range(2))
        self._host = rig.pinned(NBYTES)
        self._session, self._backend = record.unwrapped(rig.session), record.unwrapped(rig.bench.backend)

    def expect_no_growth(self, name: str, what: str, batches: Batches = QUICK) -> None:
        """Repeat the method of that name. `what` says what a round makes."""

        def recorded() -> None:
            if self._session is not self._rig.session:
                self._session, self._backend = self._rig.session, self._rig.bench.backend
                vars(self).pop("_kernel", None)
            for handle in work():
                record.released(handle)

        work = getattr(self, name)
        expect_no_growth(what, work, lambda: self._session.finish(self._queue), recorded, batches)

    # Commands

    def kernel(self) -> list[Handle]:
        return self._launch(self._kernel)

    def write(self) -> list[Handle]:
        return self._wait(self._session.write(self._queue, self._memory, 0, self._host, []))

    def read(self) -> list[Handle]:
        return self._wait(self._session.read(self._queue, self._memory, 0, self._host, []))

    def copy(self) -> list[Handle]:
        return self._wait(self._session.copy(self._queue, self._memory, 0, self._other, 0, NBYTES, []))

    def fill(self) -> list[Handle]:
        return self._wait(self._fill(self._memory))

    def map(self) -> list[Handle]:
        maps = self._session.maps or unsupported("the device has no native maps")
        array, event = maps.map(self._queue, self._memory, 0, NBYTES, "rw", [])
        return self._wait(event) + self._wait(maps.unmap(self._queue, self._memory, array, []))

    def marker(self) -> list[Handle]:
        return self._wait(self._session.marker(self._queue, []))

    def barrier(self) -> list[Handle]:
        return self._wait(self._session.barrier(self._queue, []))

    # Events

    def wait_list(self) -> list[Handle]:
        first = self._fill(self._memory)
        return [first, *self._wait(self._fill(self._other, first))]

    def user_event(self) -> list[Handle]:
        require_driver_events(self._rig, "a user event is a host task here, which the plugin keeps")
        events = self._session.native_events or unsupported("this backend has no native user events")
        held = self._fill(self._memory, gate := events.user_event())
        events.set_user_event(gate, COMPLETE)
        return [gate, *self._wait(held)]

    # Objects

    def new_buffer(self) -> list[Handle]:
        memory = self._session.allocate(NBYTES)
        return [*self._wait(self._fill(memory)), memory]

    def new_view(self) -> list[Handle]:
        return [self._session.view(self._memory, 0, NBYTES // 2)]

    def new_image(self) -> list[Handle]:
        return [self._images.create_image((8, 8), ImageFormat(np.dtype("u1"), 4, False))]

    def new_sampler(self) -> list[Handle]:
        return [self._images.create_sampler(False, "clamp", "nearest")]

    def new_queue(self) -> list[Handle]:
        queue = self._session.create_queue()
        event = self._session.fill(queue, self._memory, 0, NBYTES, word(1), [])
        self._session.finish(queue)
        return [event, queue]

    def new_kernel(self) -> list[Handle]:
        """A kernel records its own release."""
        return self._launch(self._session.kernel(self._rig.bench.program, "churn"))

    def new_program(self) -> list[Handle]:
        return [self._session.build("kernel void nothing(global int *x) {}", [])]

    def new_context(self) -> list[Handle]:
        (session := self._backend.open(self._rig.device)).close()
        return [session]

    @functools.cached_property
    def _kernel(self) -> Any:
        return self._session.kernel(self._rig.bench.program, "churn")

    @property
    def _images(self) -> Images:
        return self._session.images or unsupported("the device has no native images")

    def _launch(self, kernel: Any) -> list[Handle]:
        return self._wait(kernel.launch(self._queue, [self._memory, word(1)], (GROUP,), (GROUP,), None, []))

    def _fill(self, memory: Handle, *after: Handle) -> Handle:
        return self._session.fill(self._queue, memory, 0, NBYTES, word(1), list(after))

    def _wait(self, event: Handle) -> list[Handle]:
        self._session.flush(self._queue)
        self._session.wait([event])
        return [event]
