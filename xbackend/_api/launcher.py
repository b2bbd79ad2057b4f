"""Generates a kernel's `__call__`, with the checks for its signature written out.

It covers the direct launch: an in-order queue with nothing held, no `wait_for`, and buffers whose pending
commands are all in that queue, so that there is nothing to wait for. Anything else, every mistake
included, goes to `Kernel._launch`, which is the reference for what a launch means.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base.signature import Param
from .._engine.command import NO_LANE, SENT, Launch
from .._ops.arguments import SIZE_LIMIT, Local, is_pointer, value_bytes
from .._ops.binding import UNSET, Binding
from .event import Event

if TYPE_CHECKING:
    from .kernel import Kernel

_FORMATS = {"i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_FORMATS |= {"f2": "e", "f4": "f", "f8": "d"}

_TEMPLATE = """
def __call__(self, {defaults}/, *extra, global_size=None, local_size=None, queue=None, wait_for=EMPTY):
    try:
        stream = default_stream if queue is None else queue._stream if queue._engine is engine else None
        if type(global_size) is int and local_size is None and 0 < global_size < {limit}:
            grid = (global_size,)
            group = None
        else:
            grid, group = sizes(self, global_size, local_size, {first_output})
        if extra or not (wait_for is EMPTY or wait_for == []) or stream.direct is NO_LANE{checks}:
            raise LookupError
        {conversions}
    except Exception:
        pass
    else:
        try:
            acquire()  # half the cost of `with`
            lane = stream.direct
            if lane is not NO_LANE{claims}:
                {settings}
                command = Launch()
                command.native = launch(lane.native, grid, group, EMPTY)
                command.state = {sent}
                command.lane = lane
                command.keep = (binding, {buffers}{sources})
                pending = lane.pending
                if not len(pending) & 31:
                    engine.tend(lane)
                stream.fence = {records}command
                pending.append(command)
                event = Event()
                event._command = command
                event._engine = engine
                return event
        except BaseException as error:
            binding.forget()
            if not isinstance(error, Exception):
                raise
        finally:
            try:
                release()
            except RuntimeError:  # Ctrl-C came while it waited for the lock
                pass
    args = [arg for arg in ({names}) if arg is not UNSET]
    return self._launch((*args, *extra), global_size, local_size, queue, wait_for)
"""


def generate(kernel: Kernel, binding: Binding) -> Callable[..., Event]:
    """The function holds no reference to `kernel`."""
    engine = kernel._engine
    scope: dict[str, Any] = {
        "Launch": Launch,
        "acquire": engine.lock.acquire,
        "release": engine.lock.release,
        "EMPTY": (),
        "Event": Event,
        "Local": Local,
        "NO_LANE": NO_LANE,
        "REAL": frozenset({float, int, np.float16, np.float32, np.float64}),
        "UNSET": UNSET,
        "accepted": kernel._accepted,
        "binding": binding,
        "current": binding.current,
        "default_stream": kernel._context.queue._stream,
        "engine": engine,
        "launch": binding.kernel.launch,
        "sizes": _remembered_sizes(),
    }
    for i, param in enumerate(kernel.params):
        scope[f"set{i}"] = binding.setters[i]
        if param.space == "private":
            code = _format(param)
            scope[f"pack{i}"] = (
                struct.Struct("=" + code).pack if code else functools.partial(value_bytes, param)
            )
    plain_sizes = kernel._code.required_local_size is None
    offsets = engine.info.view_alignment == 1  # else no view with an offset gets a segment
    exec(_compile(_source(kernel.params, plain_sizes, offsets, kernel._output)), scope)
    return scope.pop("__call__")  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> CodeType:
    return compile(source, "<xbackend launcher>", "exec")


def _format(param: Param) -> str:
    """The `struct` code of a scalar. Packing refuses a float for an integer, and an integer out of range."""
    return _FORMATS.get(param.dtype.str[1:], "") if param.dtype is not None and param.lanes == 1 else ""


def _source(params: tuple[Param, ...], plain_sizes: bool, offsets: bool, output: int | None) -> str:
    """Only positions and numbers go into the text, never a name from the kernel's source."""
    checks, conversions, claims, settings, buffers, sources, records = (list[str]() for _ in range(7))
    for i, param in enumerate(params):
        if is_pointer(param):
            checks.append(f" or a{i}._dtype is not accepted[{i}]")
            if offsets:
                checks.append(f" or a{i}._offset % {param.alignment}")
            conversions.append(f"s{i} = a{i}._segment")
            claims.append(f" and (s{i}.lane is lane or s{i}.claim(lane, engine))")
            settings.append(f"if (v := s{i}.handle) is not current[{i}]: set{i}({i}, v); current[{i}] = v")
            buffers.append(f"a{i}, ")
            sources.append("" if param.access == "w" else f"s{i}.writer, ")
            records.append(f"s{i}.reader = " if param.access == "r" else f"s{i}.writer = ")
        elif param.space == "local":
            # The general path has checked the sizes that the kernel holds.
            claims.append(f" and a{i}._nbytes == current[{i}]")
            checks.append(f" or type(a{i}) is not Local")
        else:
            if _format(param) in ("e", "f", "d"):
                checks.append(f" or type(a{i}) not in REAL")
            conversions.append(f"v{i} = pack{i}(a{i})")
            settings.append(f"if v{i} != current[{i}]: set{i}({i}, v{i}); current[{i}] = v{i}")
    return _TEMPLATE.format(
        defaults="".join(f"a{i}=UNSET, " for i in range(len(params))),
        names="".join(f"a{i}, " for i in range(len(params))),
        sent=SENT,
        limit=SIZE_LIMIT if plain_sizes else 0,
        first_output="None" if output is None else f"a{output}",
        checks="".join(checks),
        conversions="; ".join(conversions),
        claims="".join(claims),
        settings=f"\n{' ' * 16}".join(settings),
        buffers="".join(buffers),
        sources="".join(sources),
        records="".join(records),
    )


def _remembered_sizes() -> Callable[..., Any]:
    """Checks sizes, unless they are those of the last call. It raises for an empty launch."""
    last: Any = (UNSET, UNSET, None)

    def sizes(kernel: Kernel, global_size: Any, local_size: Any, output: Any) -> Any:
        nonlocal last
        if global_size is None:
            global_size = output.size
        seen_global, seen_local, result = last
        if _same(global_size, seen_global) and _same(local_size, seen_local):
            return result
        result = kernel._sizes(global_size, local_size)
        if 0 in result[0]:
            raise LookupError
        if all(size is None or _is_frozen(size) for size in (global_size, local_size)):
            last = global_size, local_size, result
        return result

    return sizes


def _is_frozen(size: Any) -> bool:
    return type(size) is int or (type(size) is tuple and type(sum(size)) is int)


def _same(size: Any, seen: Any) -> bool:
    return size is seen or (_is_frozen(size) and size == seen)
