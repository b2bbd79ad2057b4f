"""Lists backends and devices, and resolves selectors to them."""

from __future__ import annotations

import numbers
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from .._base import fork
from .._base.errors import ArgumentError, BackendUnavailable, DeviceNotFound, Error
from ..plugin import Backend, Capability, DeviceInfo, backend_names, load_backend
from . import selector as _selector
from .selector import Choice

_RANK_VARIABLES = (
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)

_listing = threading.RLock()
_listed: dict[str, list[DeviceInfo]] = {}


class Device(NamedTuple):
    """A description of a device. It holds no driver object, so it pickles. Sizes are in bytes."""

    backend: str
    name: str
    platform: str
    platform_version: str
    driver_version: str
    kind: str
    selector: str
    memory: int
    max_alloc: int
    local_memory: int
    max_local_size: int
    capabilities: frozenset[Capability]
    compute_units: int = 1
    extensions: tuple[str, ...] = ()
    sub_group_sizes: tuple[int, ...] = ()
    max_loop_iterations: int = (1 << 63) - 1

    def __repr__(self) -> str:
        return f"<Device {self.selector}: {self.name} ({self.kind}, {self.platform})>"


class BackendStatus(NamedTuple):
    """An installed plugin. `reason` says why it is not `available`, and is empty if it is."""

    name: str
    available: bool
    reason: str


def backends() -> list[BackendStatus]:
    """List every installed backend, and whether it has a usable device. This loads their drivers."""
    statuses = []
    for name in backend_names():
        try:
            devices(name)
        except Error as error:
            statuses.append(BackendStatus(name, False, str(error)))
        else:
            statuses.append(BackendStatus(name, True, ""))
    return statuses


def devices(selector: str | None = None) -> list[Device]:
    """List the devices that match `selector`, else `XBACKEND`, else every device of every backend.

    Of comma-separated fallbacks, the first that matches anything counts.
    """
    return next(candidates(selector, every_backend=True))


def local_device(selector: str | None = None, *, rank: int | None = None) -> Device:
    """Pick the device for one of several processes on a machine. Ranks take the best devices in turn.

    `rank` defaults to the local rank set by torchrun, Open MPI, MPICH, MVAPICH, Cray PALS or Slurm, else 0.
    """
    if rank is None:
        name = next((name for name in _RANK_VARIABLES if os.environ.get(name)), None)
        if name is not None and not os.environ[name].strip().isdecimal():
            raise ArgumentError(f"{name}={os.environ[name]!r} is not a rank")
        rank = 0 if name is None else int(os.environ[name])
    elif not isinstance(rank, numbers.Integral) or rank < 0:
        raise ArgumentError(f"rank must be a non-negative integer, not {rank!r}")
    # One piece of hardware can be listed by several backends and platforms.
    ranked = best_first(next(candidates(selector)))
    best = ranked[0]
    peers = [d for d in ranked if (d.backend, d.platform, d.kind) == (best.backend, best.platform, best.kind)]
    return peers[rank % len(peers)]


def best_first(matches: list[Device]) -> list[Device]:
    return sorted(matches, key=lambda device: (*_selector.KINDS, device.kind).index(device.kind))


def candidates(selector: str | None, *, every_backend: bool = False) -> Iterator[list[Device]]:
    """Yield the matches of each fallback that has some, then raise the error for a miss.

    With no selector, the backends that are not defaults are the fallback of the others, unless
    `every_backend` is wanted at once.
    """
    fork.check()
    origin = "the selector "
    if selector is None:
        selector, origin = os.environ.get("XBACKEND", "").strip() or None, "XBACKEND="
    if selector is None:
        groups: list[list[Choice]] = [[], []]
        for name in backend_names():
            groups[not _is_default(name)].append(Choice(name, ()))
        groups = [groups[0] + groups[1]] if every_backend else groups
    else:
        groups = [[choice] for choice in _selector.parse(selector)]
    unavailable: dict[Choice, BackendUnavailable] = {}
    loaded: list[str] = []
    for group in groups:
        found = []
        for choice in group:
            try:
                name = choice.backend if selector is None else _backend_name(choice.backend)
                infos = _usable(name)
            except BackendUnavailable as error:
                unavailable[choice] = error
                continue
            loaded.append(name)
            found += [describe(name, infos[i]) for i in _selector.match(choice.terms, infos)]
        if found:
            yield found
    reasons = [f"{error}{_did_you_mean(choice)}" for choice, error in unavailable.items()]
    if unavailable and not loaded:
        raise BackendUnavailable("\n".join(reasons)) from next(iter(unavailable.values())).__cause__
    lines = [line for name in dict.fromkeys(loaded) for line in _candidate_lines(name)]
    lines += reasons
    wanted = "no usable device was found" if selector is None else f"no device matches {origin}{selector!r}"
    raise DeviceNotFound("\n  ".join([f"{wanted}; `xbackend doctor` can say why. Candidates:", *lines]))


def resolve(device: Device) -> tuple[Backend, DeviceInfo]:
    """Return the plugin and its record for a device, which another process may have described."""
    fork.check()
    alike = [
        info
        for info in _usable(device.backend)
        if (info.name, info.platform, info.driver_version)
        == (device.name, device.platform, device.driver_version)
    ]
    exact = [info for info in alike if describe(device.backend, info).selector == device.selector]
    if not exact and len(alike) != 1:
        lines = _candidate_lines(device.backend)
        raise DeviceNotFound("\n  ".join([f"this process has no {device!r}. Candidates:", *lines]))
    return load_backend(device.backend), (exact or alike)[0]


def describe(backend: str, info: DeviceInfo) -> Device:
    """Return a device's public description. One that the backend doesn't list has no exact selector."""
    infos = _usable(backend)
    position = next((i for i, listed in enumerate(infos) if listed is info), None)
    if position is None:
        position = next((i for i, listed in enumerate(infos) if listed.handle == info.handle), None)
    selector = backend if position is None else _selector.spell(backend, position, infos)
    shared = {field: getattr(info, field) for field in Device._fields if field in DeviceInfo._fields}
    return Device(backend=backend, selector=selector, **shared)


def listed(backend: str) -> list[DeviceInfo]:
    """Return all of a backend's devices, including those that can't be used."""
    with _listing:
        if backend not in _listed:
            plugin = load_backend(backend)
            try:
                _listed[backend] = list(plugin.devices())
            except BackendUnavailable:
                raise
            except Exception as error:
                raise BackendUnavailable(
                    f"the backend {backend!r} can't list its devices: {type(error).__name__}: {error}"
                ) from error
        return _listed[backend]


def _is_default(backend: str) -> bool:
    try:
        return load_backend(backend).is_default
    except BackendUnavailable:  # listing its devices says why
        return True


def _backend_name(spelling: str) -> str:
    if spelling in _listed:
        return spelling
    return next((name for name in backend_names() if name.lower() == spelling.lower()), spelling)


def _did_you_mean(choice: Choice) -> str:
    installed = backend_names()
    if _backend_name(choice.backend) in (*installed, *_listed):
        return ""
    from .suggestions import suggest  # it and `isolation` are slow to import, and only for errors

    guesses = suggest(choice, installed, _has_match)
    return f". Did you mean {' or '.join(map(repr, guesses))}?" if guesses else ""


def _has_match(selector: str) -> bool:
    """Ask in a child process, since a driver that a typo loads could crash, and rules out a later fork."""
    from .isolation import in_child

    try:
        if selector.partition(":")[0] in _listed:
            return bool(devices(selector))
        return bool(in_child(devices, selector, timeout=20))
    except Error:
        return False


def _usable(backend: str) -> list[DeviceInfo]:
    return [info for info in listed(backend) if not info.problem]


def _candidate_lines(backend: str) -> list[str]:
    return [
        f"{backend} (unusable: {info.problem})  {info.name}, {info.platform}"
        if info.problem
        else f"{describe(backend, info).selector}  {info.name} ({info.kind}), {info.platform}"
        for info in listed(backend)
    ] or [f"{backend} has no device"]
