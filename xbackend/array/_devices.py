"""The default context, and what the namespace keeps for each context."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import xbackend as xb

T = TypeVar("T")

_MOST_PLANS = 4096
_opening = threading.RLock()
_default: list[xb.Context] = []
_used: weakref.WeakKeyDictionary[xb.Context, None] = weakref.WeakKeyDictionary()


class State:
    """The kernels made for one context, and the facts by which they are chosen."""

    def __init__(self, context: xb.Context) -> None:
        self.context, device = context, context.device
        self.has_fp64 = "fp64" in device.capabilities
        self.uses_groups = device.kind != "cpu" and device.max_local_size >= 256
        """Whether work-items should cooperate through local memory. On a CPU each does best alone."""
        self.kernels: dict[object, Any] = {}
        self.plans: dict[object, Any] = {}
        """Kernels with their constant arguments. These depend on shapes, so their number needs a limit."""

    def remember(self, key: object, plan: T) -> T:
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        self.plans[key] = plan
        return plan

    def plan(self, make: Callable[..., T], *arguments: object) -> T:
        """Return `make(self, *arguments)`, which is remembered."""
        key = make, arguments
        return self.plans.get(key) or self.remember(key, make(self, *arguments))

    def kernel(self, make: Callable[..., T], *arguments: object) -> T:
        """Like `plan`, for what depends on no shape and is kept for good."""
        key = make, arguments
        made: T = self.kernels.get(key) or self.kernels.setdefault(key, make(self, *arguments))
        return made


def state_of(context: xb.Context) -> State:
    state: State | None = context.cache.get(State)
    if state is None:
        state, _used[context] = context.cache.setdefault(State, State(context)), None
    return state


def resolve(device: object) -> xb.Context:
    """Return the context that a `device` argument names."""
    if isinstance(device, xb.Context):
        return device
    if device is not None:
        raise xb.ArgumentError(f"a device is a Context, such as xb.open() returns, not {device!r}")
    if not _default:
        with _opening:
            if not _default:
                _default.append(xb.open())
    return _default[0]


def known_contexts() -> tuple[xb.Context, ...]:
    """Return the default context, and the others that have held arrays and still exist."""
    return tuple(dict.fromkeys([resolve(None), *_used]))


def mixed(first: xb.Context, second: xb.Context) -> xb.ArgumentError:
    return xb.ArgumentError(
        f"can't mix arrays of two contexts, {first!r} at {id(first):#x} and {second!r} at {id(second):#x}; "
        "move one with to_device"
    )
