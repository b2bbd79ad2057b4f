"""Keeps the cause of a failure from being dropped under the lock.

A queue or a range can forget a failed command in the middle of any job. Its error may be the user's, and a
traceback holds all that was in its frames. Only failures pay for this.
"""

from __future__ import annotations

from .worklist import WORK, Worklist


class Cause:
    _error: BaseException | None = None

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __del__(self, work: Worklist = WORK) -> None:
        if work.lock._is_owned():
            work.litter.append(self._error)
