"""A build worker's own side: it compiles what it is sent, and sends back binaries."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from collections.abc import Sequence
from typing import IO, TypeAlias

from .._base.errors import BuildError
from ..plugin import Backend, Handle, Session

Payload: TypeAlias = str | bytes
"""OpenCL C or SPIR-V."""


def build(session: Session, payload: Payload, options: Sequence[str]) -> Handle:
    return (
        session.build(payload, options) if isinstance(payload, str) else session.build_spirv(payload, options)
    )


def send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve(replies: IO[bytes], plugin: tuple[str, str], position: int, identity: tuple[str, str, str]) -> None:
    """Run until the parent closes the pipe. Any other trouble ends the process, and the parent builds."""
    backend: Backend = getattr(importlib.import_module(plugin[0]), plugin[1])()
    info = backend.devices()[position]
    if (info.name, info.platform, info.driver_version) != identity:  # the environment has changed
        return
    session = backend.open(info)
    assert session.binaries is not None
    send(replies, b"")
    while True:
        try:
            payload, options = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        try:
            send(replies, session.binaries.binary(build(session, payload, options)))
        except BuildError as error:
            send(replies, error)
