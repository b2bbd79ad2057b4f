"""What runs in a worker process: it compiles what it is sent, and sends back binaries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from .._base.errors import Unsupported
from ..plugin import Backend, Handle, Session

Payload: TypeAlias = str | bytes
"""OpenCL C or SPIR-V."""


def build(session: Session, payload: Payload, options: Sequence[str]) -> Handle:
    return (
        session.build(payload, options) if isinstance(payload, str) else session.build_spirv(payload, options)
    )


class WorkerSession:
    def __init__(self, plugin: type[Backend], position: int, identity: tuple[str, str, str]) -> None:
        backend = plugin()
        info = backend.devices()[position]
        if (info.name, info.platform, info.driver_version) != identity:
            raise Unsupported("the environment has changed, so a new process sees other devices")
        self._session = backend.open(info)

    def compile(self, payload: Payload, options: Sequence[str]) -> bytes:
        assert self._session.binaries is not None
        return self._session.binaries.binary(build(self._session, payload, options))
