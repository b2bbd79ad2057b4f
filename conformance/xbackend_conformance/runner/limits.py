"""Decides when a check that has not ended is a hang."""

from __future__ import annotations

from typing import NamedTuple

from .activity import Activity

DEFAULT_TIMEOUT = 30.0
START_SECONDS = 60.0
"""The least time that a worker gets to load its driver, and the first compilation gets to end."""

_MOST_EXTENSION = 10
_COMPILER_PAGE_FAULTS = 32


class Limits(NamedTuple):
    """All are in seconds."""

    timeout: float
    poll: float
    """How long a check polls for something that an idle driver should do at once."""
    idle: float | None
    """How long every thread of a worker may sleep."""

    @classmethod
    def of(cls, timeout: float, compile_seconds: float = 0.0) -> Limits:
        """Derive the limits from `--timeout`. If the first compilation was slow, leave room for more such."""
        extra = compile_seconds if compile_seconds > timeout / 10 else 0.0
        poll = timeout / 10 + 2 * extra
        return cls(timeout + 10 * extra, poll, poll + 1)

    def for_known_fault(self) -> Limits:
        """What is known never to come need not be waited for as long."""
        return self._replace(poll=self.poll / 3, idle=self.poll / 3 + 0.5)

    def for_first_compilation(self) -> Limits:
        """Nothing is known yet of the compiler's speed, and it may run in another process or on a server."""
        return self._replace(timeout=max(4 * self.timeout, START_SECONDS), idle=None)


class Deadline:
    """Follows one check. Time in which the worker waits for a core or is compiling extends its deadline."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._last: Activity | None = None
        self._elapsed = self._counted = self._idle = self._since_growth = 0.0

    def advance(self, seconds: float, now: Activity | None) -> str:
        """Let time pass. Return why the check is now a hang, or nothing."""
        before, self._last, limits = self._last, now, self._limits
        counted, idle, grew = seconds, False, False
        if before and now:
            used = now.cpu_seconds - before.cpu_seconds
            counted = min(seconds, max(used, 0)) if now.runnable else seconds
            idle = now.asleep and not used
            grew = now.page_faults - before.page_faults >= _COMPILER_PAGE_FAULTS
        self._elapsed += seconds
        self._counted += counted
        self._idle = self._idle + seconds if idle else 0.0
        self._since_growth = 0.0 if grew else self._since_growth + counted
        if limits.idle is not None and self._idle > limits.idle:
            return f"every thread slept for {limits.idle:.3g} s"
        if self._counted >= limits.timeout and self._since_growth > limits.timeout / 2:
            return f"it was still running after {limits.timeout:.4g} s"
        if self._elapsed >= _MOST_EXTENSION * limits.timeout:
            return f"it was still running after {self._elapsed:.0f} s"
        return ""
