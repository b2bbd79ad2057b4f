"""Tells whether a session has one of the methods that interface 1 lacked."""

from __future__ import annotations

from ._interface import Session


def provides(session: Session, method: str) -> bool:
    """Whether the session's class defines an optional method itself.

    A capability is not enough: a wrapper passes on those of its inner device, known to it or not.
    """
    default, session = getattr(Session, method), getattr(session, "__wrapped__", session)
    return getattr(type(session), method, default) is not default
