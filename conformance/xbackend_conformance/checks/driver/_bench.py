"""A session, the kernels and pinned memory. They are slow to make, so successive checks share them."""

from __future__ import annotations

import functools
from pathlib import Path

from xbackend.plugin import Backend, Bytes, DeviceInfo, Handle, Session
from xbackend.testing import build_source

from ... import record

SLAB_BYTES = 1 << 20


class Bench:
    def __init__(self, backend: Backend, device: DeviceInfo) -> None:
        self.backend, self.device = record.recorded(backend), device
        self.works_on_waiting_threads = False
        """Whether the driver runs work on a thread that waits in it. It is known once the session is open."""
        self.last_queues: list[Handle] = []
        """The previous check's queues. A driver can lose a thread if one is released as its work ends."""

    @functools.cached_property
    def session(self) -> Session:
        session = self.backend.open(self.device)
        # This group works around a driver's faults, which the checks have to see.
        self.works_on_waiting_threads = session.host_help is not None
        record.unwrapped(session).host_help = None
        return session

    @functools.cached_property
    def program(self) -> Handle:
        return self.build(Path(__file__).with_name("kernels.cl").read_text(encoding="utf-8"))

    def build(self, source: str, *options: str) -> Handle:
        """Build OpenCL C, which is translated first if the device takes only SPIR-V."""
        return build_source(self.session, self.device, source, options)

    @functools.cached_property
    def slab(self) -> tuple[Handle, Bytes]:
        return self.session.allocate_pinned(SLAB_BYTES)
