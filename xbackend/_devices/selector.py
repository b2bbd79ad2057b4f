"""The selector language, `backend[:term...][,fallback...]`, for the library, the CLI and pytest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._base.errors import ArgumentError, DeviceNotFound
from ..plugin import DeviceInfo

KINDS = ("gpu", "accelerator", "cpu")  # best first


class Choice(NamedTuple):
    """One of a selector's comma-separated alternatives."""

    backend: str
    terms: tuple[str, ...]

    def __str__(self) -> str:
        return ":".join((self.backend, *self.terms))


def parse(selector: object) -> list[Choice]:
    if not isinstance(selector, str):
        raise ArgumentError(f"a selector is a str such as 'backend:gpu', not {type(selector).__name__}")
    choices = []
    for alternative in selector.split(","):
        backend, *terms = parts = [part.strip() for part in alternative.split(":")]
        if not all(parts) or "name=" in (term.lower() for term in terms):
            raise DeviceNotFound(
                f"the selector {selector!r} has an empty part; its form is backend[:term...][,fallback...]"
            )
        choices.append(Choice(backend, tuple(terms)))
    return choices


def match(terms: Sequence[str], devices: Sequence[DeviceInfo]) -> list[int]:
    """The positions, among one backend's devices, of those that the terms select."""

    def platform(device: DeviceInfo) -> str:
        return f"{device.platform}\n{device.platform_version}".lower()

    found = list(range(len(devices)))
    for term in map(str.lower, terms):
        if term in KINDS:
            found = [i for i in found if devices[i].kind == term]
        elif term.isascii() and term.isdigit():
            found = found[int(term[:18]) :][:1]
        elif not term.startswith("name=") and any(term in platform(device) for device in devices):
            found = [i for i in found if term in platform(devices[i])]
        else:
            found = [i for i in found if term.removeprefix("name=") in devices[i].name.lower()]
    return found


def spell(backend: str, position: int, devices: Sequence[DeviceInfo]) -> str:
    """A selector for exactly one device."""
    nickname = devices[position].nickname
    siblings = match([nickname], devices) if nickname.isalnum() else []
    if position not in siblings:
        return f"{backend}:{position}"
    if len(siblings) == 1:
        return f"{backend}:{nickname}"
    return f"{backend}:{nickname}:{siblings.index(position)}"
