"""Memory that has crossed the boundary, so that every way to name the same bytes shares one history.

That holds across contexts, and for host arrays that lie in such memory.
"""

from __future__ import annotations

import weakref
from typing import Final

from .._engine import HOST, Engine, Intervals, Memory, Wrapper
from ..plugin import Foreign, Handle
from .block import Block
from .region import Storage

_by_handle: Final[dict[int, list[weakref.ref[Memory]]]] = {}
"""By the hash of their handles, which as keys would keep the memory allocated."""
_by_address: Final[Intervals[tuple[weakref.ref[Memory], int]]] = Intervals()
"""Our own allocations whose addresses have been given out, each with its first address."""
_prune_at = 64


def note_export(storage: Storage) -> None:
    engine, memory, handle = storage.engine, storage.memory, storage.block.handle
    if memory.is_exposed or storage.wrapper is not None:
        return
    # A round trip tells what the plugin will call this memory if it comes back.
    foreign: Foreign | None = Foreign("memory", handle)
    if storage.image is None:
        foreign = engine.call(
            engine.interop.adopt, engine.interop.export("memory", handle, 0, storage.nbytes)
        )
    if foreign is not None and foreign.is_addressed:
        engine.locked(_add_address, memory, foreign.offset)
    elif foreign is not None:
        engine.locked(_add_handle, memory, handle := foreign.handle)
    engine.expose(memory, handle)


def wrap(engine: Engine, native: object, foreign: Foreign) -> Storage:
    """Return storage for a new buffer, which can be freed without touching any other on the same bytes."""
    if foreign.is_addressed:
        memory, start = at_address(foreign.offset, foreign.nbytes)
    else:
        memory, start = engine.locked(_with_handle, foreign.handle), foreign.offset
    storage = Storage(engine, Block(foreign.handle, "device", foreign.nbytes), memory, native, foreign.nbytes)
    storage.first, storage.shift = foreign.offset, start - foreign.offset
    storage.wrapper = Wrapper(native, start, start + foreign.nbytes)
    if foreign.read_only:
        storage.read_only, storage.writable_in = True, None
    if memory is HOST and foreign.nbytes:
        engine.add_wrapper(storage.wrapper)
    return storage


def at_address(address: int, nbytes: int) -> tuple[Memory, int]:
    """Return the memory that holds some bytes of this process, and their offset in it."""
    if _by_address:
        for entry in _by_address.values(address, address + 1):
            if entry and (memory := entry[0]()) is not None and address + nbytes <= entry[1] + memory.size:
                return memory, address - entry[1]
    return HOST, address


def has_exports() -> bool:
    """Whether a host array may lie in one of our own allocations."""
    return bool(_by_address)


def _add_address(memory: Memory, address: int) -> None:
    if _by_address.has_doubled:
        _by_address.prune(lambda entry: entry[0]() is not None)
    _by_address.set(address, address + memory.size, (weakref.ref(memory), address))


def _add_handle(memory: Memory, handle: Handle) -> None:
    global _prune_at
    if len(_by_handle) > _prune_at:
        for key, references in list(_by_handle.items()):
            if all(each() is None for each in references):
                del _by_handle[key]
        _prune_at = 2 * len(_by_handle) + 64
    others = [each for each in _by_handle.get(hash(handle), ()) if each() is not None]
    _by_handle[hash(handle)] = [*others, weakref.ref(memory)]


def _with_handle(handle: Handle) -> Memory:
    for reference in _by_handle.get(hash(handle), ()):
        memory = reference()
        if memory is not None and type(memory.handle) is type(handle) and memory.handle == handle:
            return memory
    memory = Memory.of_wrappers(handle)
    _add_handle(memory, handle)
    return memory
