"""Gets a compiler's warnings.

Ordinary builds have them off, since drivers count them aloud on the terminal, and a cached binary has none.
So the log comes from a build of its own.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._base.errors import BuildError
from .._lang.opencl_c.warnings import warnings
from ..plugin import Session
from .builder import Buildable, Builder
from .translation import TranslatingSession
from .worker import Payload, build


def build_log(builder: Builder, source: Buildable, names: Sequence[str] | None) -> str:
    """Return the log of these kernels, or of the whole source, with the user's files and lines."""

    def compile_aloud() -> str:
        options = [option for option in source.options if option != "-w"]
        try:
            payload = source.payload(names, verbatim=True)
        except BuildError as error:  # a header is missing, say
            return str(error)
        try:
            with builder.span(f"build {source.title(names or ())} for its log"):
                log = _log(builder.session, payload, options)
        except BuildError as error:
            log = error.log if error.log.strip() else str(error)
        log = source.explain(names or (), BuildError("", log)).log if log.strip("\0 \n") else ""
        found = warnings(payload, options) if isinstance(payload, str) else {}
        missed = [
            f"{at}: warning: {text}" for at, text in found.items() if f"{at.rpartition(':')[0]}:" not in log
        ]
        return "\n".join([log, *missed]).strip()

    return builder.aside(compile_aloud)


def _log(session: Session, payload: Payload, options: Sequence[str]) -> str:
    if isinstance(session, TranslatingSession):
        if isinstance(payload, str):
            return session.translate(payload, options)[1]
        session = session.inner
    if isinstance(payload, str):  # a driver's own cache may keep no log
        payload += f"\nenum {{ __xb_unseen_{os.urandom(8).hex()} }};\n"
    return session.build_log(build(session, payload, options))
