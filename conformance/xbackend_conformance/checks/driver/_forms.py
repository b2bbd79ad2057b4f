"""Parameter forms and assertions that several areas use."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from xbackend.plugin import DriverError

from ... import record
from ..._verdicts import expect

ORDERS = {"in_order": False, "out_of_order": True}
"""The argument of `Rig.queue`."""


@contextlib.contextmanager
def expect_refusal(what: str, name: str, code: int) -> Iterator[None]:
    """The driver must return this OpenCL error."""
    expected = f"{name} ({code}) for {what}"
    try:
        yield
    except DriverError as error:
        expect(record.code(error) == code, expected, error)
    else:
        expect(record.code(None) == code, expected, "the call succeeded")
