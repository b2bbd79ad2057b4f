"""Parameter forms and assertions that several areas use."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from xbackend.plugin import DriverError

from ... import record
from ..._verdicts import expect, info

ORDERS = {"in_order": False, "out_of_order": True}
"""The argument of `Rig.queue`."""

_AFTER_TERMINATION = (-14, -5, -6)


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


@contextlib.contextmanager
def expect_failed_wait_list(what: str) -> Iterator[None]:
    """The driver must not report success for a call that waited for a failed event.

    The specification names an error for this, but it also lets a termination make the context unusable.
    So the errors for a lack of resources are right too, and any other is only reported.
    """
    expected = f"CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST (-14), or another error, for {what}"
    try:
        yield
    except DriverError as error:
        expect(record.code(error) != 0, expected, error)
        if error.code not in _AFTER_TERMINATION:
            info(
                f"{what} fails, with another code than CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: {error}"
            )
    else:
        expect(record.code(None) != 0, expected, "the call succeeded")
