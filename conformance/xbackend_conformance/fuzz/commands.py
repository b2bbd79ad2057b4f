"""Translates a program's commands into calls, and does to the model what each does to the memory."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

import numpy as np

from xbackend.plugin import Bytes

from ..record import noise
from ..record.steps import Expect, Holds, Host, Look, Noise, Ref, Repeat, Step, Store, Term, Value
from . import kernels
from .api import PINNED_BYTES, Api, Enqueue
from .memory import OWN_HOST_MEMORY, Invalid, Mapping, Memory, Region, require
from .order import Node, Order, Queue
from .program import HOST, Command, NewMemory, NewQueue, Place

_GUARD_BYTES = 16
_UNTOUCHED = b"\xee"
_MAX_HELD = 200
"""The most commands behind a user event of a plugin, whose driver's queue may block when it is full."""


class Commands:
    def __init__(self, api: Api, order: Order) -> None:
        self._api, self._script, self._order = api, api.script, order
        self.queues: dict[int, Queue] = {}
        self.memories: dict[int, Memory] = {}
        self.nodes: dict[int, Node] = {}
        self.kernels: dict[tuple[str, int], tuple[Ref, dict[int, Term]]] = {}
        """Each thread's kernel object for a source, with the arguments that it holds."""
        self.created: list[Memory] = []
        self._pinned_used = 0

    def queue(self, id: int) -> Queue:
        if id not in self.queues and 0 not in self.queues:
            self.queues[0] = self._order.create_queue(NewQueue(0))
        return self.queues.get(id) or self.queues[0]

    def create_memory(self, spec: NewMemory) -> None:
        parent = self.memories.get(spec.parent) if spec.kind == "sub_buffer" else None
        require(
            spec.shape[0] % spec.pixel_bytes == 0 and (spec.family == "image" or spec.shape[1:] == (1, 1))
        )
        if spec.kind == "sub_buffer":
            require(parent and parent.family == "buffer" and parent.kind != "sub_buffer")
            require(parent and spec.offset + spec.nbytes <= parent.spec.nbytes)
        if parent:  # which can be released before the first command, and so can't be written then
            self._define(parent, 0, 0)
        memory, contents = Memory(spec, parent), None
        if spec.kind in ("copy_host_ptr", "use_host_ptr"):
            contents = self._script.block(spec.nbytes)
            memory.data[:] = self._store(contents, spec.id * 1009)
            memory.allocation.defined = True
        self._api.create_memory(memory, contents)
        if contents and spec.kind == "copy_host_ptr":
            self._script.add(Store(contents, [Repeat(spec.nbytes, _UNTOUCHED)]))
        self.memories[spec.id] = memory
        self.created.append(memory)

    def run(self, command: Command) -> None:
        """Raise `Invalid`, before any call is added, if the command can't be run."""
        kind = command.kind.removesuffix("_rect").removeprefix("host_")
        target, source = (self._region(place, command) for place in (command.target, command.source))
        if target and source:
            _check_pair(command, target, source)
        if command.kind.startswith("host_"):
            self._host_access(command, target if kind == "write" else source)
        elif kind in ("write", "read"):
            assert target and source
            self._transfer(command, *((target, source) if kind == "write" else (source, target)))
        else:
            getattr(self, f"_{kind}")(command, target, source)

    def _region(self, place: Place | None, command: Command) -> Region | None:
        if place is None:
            return None
        require(place.memory == HOST or place.memory in self.memories)
        region = Region.at(place, command.size, memory := self.memories.get(place.memory, OWN_HOST_MEMORY))
        if memory.kind == "sub_buffer" and not self._api.retains:
            require(command.kind == "launch")  # a plugin's views are for kernels alone
        return region

    # Order

    def _prepare(self, command: Command, written: Region | None, *read: Region | None) -> None:
        """End the maps that are in the command's way, and give bytes to memory that has none yet."""
        for region in filter(None, (written, *read)):
            for mapping in region.memory.allocation.maps.copy():
                if not _may_stay(mapping, command, region, region is written):
                    self.unmap(mapping, Command(0, "unmap", queue=command.queue))
            replaces = command.kind in ("write", "fill", "copy") and region is written
            if not (replaces and region.nbytes == region.memory.spec.nbytes):
                self._define(region.memory, command.queue, command.thread)
        self._order.enter(command.thread)

    def _define(self, memory: Memory, queue: int, thread: int) -> None:
        if not memory.allocation.defined:
            write = Command(0, "write", key=memory.spec.id * 1009, queue=queue, thread=thread)
            shape = memory.spec.shape
            self._transfer(
                write, Region.at(Place(), shape, memory), Region.at(Place(), shape, OWN_HOST_MEMORY)
            )

    def _enqueue(
        self,
        command: Command,
        call: Callable[[Enqueue], object],
        written: Region | None,
        *read: Region | None,
    ) -> Node:
        order, listed = self._order, [self.nodes[id] for id in command.after if id in self.nodes]
        changed = written and written.memory.allocation
        used = [region.memory.allocation for region in read if region]
        needs = changed.writer | changed.readers if changed else 0
        for allocation in used:
            needs |= allocation.writer
        if order.unset and not self._api.retains and order.nodes[-1].bit >> _MAX_HELD > order.unset[0].bit:
            order.set_user_events()
        if command.gate and command.gate not in self.nodes and not self._script.in_parallel:
            self.nodes[command.gate] = order.user_event()
        listed += [self.nodes[command.gate]] if command.gate in self.nodes else []
        node = order.enqueue(self.queue(command.queue), call, needs, listed, command.options, command.kind)
        for allocation in used:
            allocation.readers |= node.bit
        if changed:
            changed.writer, changed.readers, changed.defined = node.bit, 0, True
        if command.id:
            self.nodes[command.id] = node
        return node

    # Host memory

    def _store(self, host: Host, key: int) -> Bytes:
        self._script.add(Store(host, [Noise(host.nbytes, key, False)]))
        return noise(key, host.nbytes)

    def _check(self, host: Host, wanted: Bytes, what: str) -> list[Step]:
        look = Look(self._script.number(), Holds(host, [wanted.tobytes()]))
        return [look, Expect(Value(look.number), f"{what} to hold what the commands before it gave", True)]

    def _host_block(self, nbytes: int, pinned: bool) -> Host:
        start = self._pinned_used
        if not pinned or start + nbytes > PINNED_BYTES:
            return self._script.block(nbytes)
        self._pinned_used += nbytes + -nbytes % 128
        return self._script.block(nbytes, self._api.pinned()._replace(offset=start, nbytes=nbytes))

    # Commands

    def _transfer(self, command: Command, device: Region, host: Region) -> None:
        is_write = command.kind.startswith("write")
        sides = (device, None) if is_write else (None, device)
        self._prepare(command, *sides)
        block = self._host_block(host.end + _GUARD_BYTES * (not is_write), "pinned" in command.options)
        blank = Store(block, [Repeat(block.nbytes, _UNTOUCHED)])
        if is_write:
            device.of(device.memory.data)[:] = host.of(self._store(block, command.key))
            afterwards: list[Step] = [blank] * ("overwrite" in command.options)
        else:
            self._script.add(blank)
            wanted = np.full(block.nbytes, _UNTOUCHED[0], np.uint8)
            host.of(wanted)[:] = device.of(device.memory.data)
            afterwards = self._check(block, wanted, "the target of a read")
        node = self._enqueue(
            command, lambda how: self._api.transfer(command.kind, how, device, host, block), *sides
        )
        node.is_transfer = True
        self._order.afterwards(node, afterwards)
        if (
            "blocking" in command.options and is_write
        ):  # until OpenCL 3.0 it needs only to have taken its bytes
            self._order.examine(node)
        elif "blocking" in command.options:
            self._order.learn(node.implies)

    def _host_access(self, command: Command, region: Region | None) -> None:
        if not (region and region.memory.host):
            raise Invalid
        memory, is_write = region.memory, command.kind == "host_write"
        self._prepare(command._replace(thread=0), *((region, None) if is_write else (None, region)))
        self._order.complete(memory.allocation.writer | memory.allocation.readers, command.options)
        host = region.memory.host._replace(offset=region.start, nbytes=region.nbytes)
        if is_write:
            memory.data[region.start : region.end] = self._store(host, command.key)
        else:
            for step in self._check(host, memory.data[region.start : region.end], "shared memory"):
                self._script.add(step)

    def _copy(self, command: Command, target: Region, source: Region) -> None:
        families = {target.memory.family, source.memory.family}
        require(len(families) == 1 or families == {"buffer", "image"})
        self._prepare(command, target, source)
        target.of(target.memory.data)[:] = source.of(source.memory.data)
        self._enqueue(command, lambda how: self._api.copy(command.kind, how, target, source), target, source)

    def _fill(self, command: Command, target: Region, _: None) -> None:
        is_image = target.memory.family == "image"
        size = target.memory.spec.pixel_bytes if is_image else command.values[0]
        require(target.start % size == target.size[0] % size == 0)
        self._prepare(command, target)
        data = noise(command.key, size)
        target.of(target.memory.data)[:] = np.tile(data, target.size[0] // size)
        pattern = _colour(data, target.memory) if is_image else Noise(size, command.key, False)
        self._enqueue(command, lambda how: self._api.fill(how, target, pattern), target)

    def _marker(self, command: Command, *_: None) -> None:
        self._prepare(command, None)
        self._enqueue(command, lambda how: self._api.marker(command.kind, how), None)

    _barrier = _marker

    def _migrate(self, command: Command, target: Region, _: None) -> None:
        memory = target.memory
        require(memory.family != "usm")
        self._prepare(command, target)
        self._enqueue(command, lambda how: self._api.migrate(how, memory, command.key % 2 == 1), target)

    def _enqueue_free(self, command: Command, target: Region, _: None) -> None:
        memory = target.memory
        require(memory.family == "svm")
        self._prepare(command._replace(thread=0), target)
        self._enqueue(command, lambda how: self._api.enqueue_free(how, memory), target)
        memory.released = True
        del self.memories[memory.spec.id]

    # Maps

    def _map(self, command: Command, target: Region | None, source: Region | None) -> None:
        """A map for writing has a target, and one for reading a source."""
        region = target or source
        assert region
        memory = region.memory
        require(memory.family != "usm" and (self._api.retains or memory.family == "buffer"))
        mode = "r" if source else "w" if "invalidate" in command.options else "rw"
        self._prepare(command, target, source)
        hosts: list[Host] = []
        node = self._enqueue(
            command, lambda how: hosts.append(self._api.map(how, region, mode)), target, source
        )
        memory.allocation.maps.append(Mapping(command.id, region, mode, hosts[0], node.bit, command.key))
        if mode != "w":
            rows = _rows(hosts[0], region)
            self._order.afterwards(node, [step for row in rows for step in self._check(*row, "a map")])
        if "blocking" in command.options:
            self._order.learn(node.implies)

    def _unmap(self, command: Command, *_: None) -> None:
        """Its key is the id of the map."""
        maps = [each for memory in self.created for each in memory.allocation.maps if each.id == command.key]
        require(maps)
        self.unmap(maps[0], command)

    def unmap(self, mapping: Mapping, command: Command) -> None:
        self._order.enter(0)
        self._order.complete(mapping.command, command.options)
        mapping.region.memory.allocation.maps.remove(mapping)
        for index, (host, row) in enumerate(
            _rows(mapping.host, mapping.region) if "w" in mapping.mode else ()
        ):
            kept = host.nbytes // 3 if mapping.mode == "rw" else 0
            part = Host(host.block, host.offset + kept, host.nbytes - kept)
            row[kept:] = self._store(part, mapping.key + index * host.nbytes)
        sides = (mapping.region, None) if "w" in mapping.mode else (None, mapping.region)
        self._enqueue(command, lambda how: self._api.unmap(how, mapping), *sides)

    # Kernels

    def _spin(self, command: Command, *_: None) -> None:
        """Keep a queue busy for a moment, so that the commands behind this one are pending."""
        self._prepare(command, None)
        self._run_kernel(command, kernels.SPIN, [_uint(kernels.SPIN_ROUNDS)], [(1,), (1,), None], None)

    def _launch(self, command: Command, target: Region, source: Region | None) -> None:
        other = source and source.memory
        if "image" in (target.memory.family, other and other.family):
            self._launch_on_images(command, target, source)
            return
        require(target.memory.allocation.whole.kind != "read_only")
        options, nbytes = command.options, target.nbytes
        space = "constant" if "constant" in options else "global const"
        if other and space == "constant":
            require(other.spec.nbytes <= kernels.MAX_CONSTANT_BYTES and other.family == "buffer")
            require(other is not target.memory)
        require(not other or other is target.memory or other.allocation is not target.memory.allocation)
        self._prepare(command, target, source)
        size, local = kernels.grid(command.grid, command.groups, nbytes)
        offset = kernels.OFFSET[: len(size)] if "global_offset" in options else None
        values = [Noise(n, command.key + 1000 * index, False) for index, n in enumerate(command.values)]
        key = kernels.mix_key(size, offset, b"".join(noise(v.start, v.nbytes).tobytes() for v in values))
        part = target.of(target.memory.data)
        part *= 5
        part += key
        arguments: list[Term] = [target.memory, _uint(target.start), _uint(nbytes)]
        if source and other:
            part += source.of(other.data)
            arguments += [other, _uint(source.start)]
        elif "null_pointer" in options:
            arguments += [None, _uint(0)]
        has_local = "local_memory" in options and not command.grid
        text = kernels.mix_source(command.values, space if arguments[3:] else "", has_local)
        arguments += [kernels.LOCAL_BYTES * command.groups] * has_local + values
        self._run_kernel(command, text, arguments, [size, local, offset], target, source)

    def _launch_on_images(self, command: Command, target: Region, source: Region | None) -> None:
        if source is None:
            raise Invalid
        require(target.memory.kind == source.memory.kind == "image_2d" and source.memory is not target.memory)
        self._prepare(command, target, source)
        pixel = noise(command.key, target.memory.spec.pixel_bytes)
        (to, size), (start, _) = target.in_pixels(), source.in_pixels()
        target.of(target.memory.data)[:] = source.of(source.memory.data) ^ np.tile(pixel, size[0])
        origins = struct.pack("4i", *to[:2], *start[:2])
        arguments = [
            target.memory,
            source.memory,
            self._api.sampler(),
            origins,
            _colour(pixel, target.memory),
        ]
        self._run_kernel(command, kernels.IMAGE, arguments, [size[:2], (1, 1), None], target, source)

    def _run_kernel(
        self,
        command: Command,
        source: str,
        arguments: list[Term],
        grid: Sequence[Term],
        *sides: Region | None,
    ) -> None:
        api, options, slot = self._api, command.options, (source, command.thread)
        if slot not in self.kernels:
            self.kernels[slot] = api.create_kernel(source), {}
        kernel, held = self.kernels[slot]

        def set_argument(index: int, value: Term) -> None:
            if index not in held or held[index] != value:
                api.set_argument(kernel, index, value, "overwrite" in options)
                held[index] = value

        last, other_value = len(arguments) - 1, _other_value(arguments[-1])
        if "change_arguments" in options:
            set_argument(last, other_value)
        for index, value in enumerate(arguments):
            set_argument(index, value)
        launched = kernel
        if is_clone := "clone_kernel" in options:
            launched = api.clone_kernel(kernel)
            set_argument(last, other_value)
            self.kernels[source, -launched.number] = launched, {}
        node = self._enqueue(command, lambda how: api.launch(how, launched, *grid), *sides)
        if "change_arguments" in options:
            set_argument(last, other_value)
        if "release_kernel" in options and not self._script.in_parallel:
            self._order.allow_release()
            if not api.retains:
                self._order.complete((node.bit << 1) - 1)
            api.release("kernel", self.kernels.pop((source, -launched.number) if is_clone else slot)[0])


def _check_pair(command: Command, target: Region, source: Region) -> None:
    """Raise `Invalid` unless one command can use both regions."""
    sides = [region.memory for region in (target, source)]
    images = [memory.spec for memory in sides if memory.family == "image"]
    if command.kind.endswith("_rect"):
        require(all(memory.family in ("buffer", "host") for memory in sides))
    elif not images:
        require(command.size[1:] == (1, 1))
    else:
        pixel = images[0].pixel_bytes
        require(images[0].pixel == images[-1].pixel)
        require(all(side.start % pixel == side.row_pitch % pixel == 0 for side in (target, source)))
    if target.memory.allocation is source.memory.allocation:
        require(target[3:] == source[3:])
        if target.memory is source.memory:
            require(target.end <= source.start or source.end <= target.start)
        else:
            require(not np.may_share_memory(target.memory.data, source.memory.data))


def _may_stay(mapping: Mapping, command: Command, region: Region, writes: bool) -> bool:
    """Whether a command may use a buffer while it has this map."""
    mapped = mapping.region
    if mapped.memory is not region.memory or region.memory.family != "buffer":
        return False
    is_apart = mapped.end <= region.start or region.end <= mapped.start
    if command.kind != "map":
        return mapping.mode == "r" and not writes
    return is_apart or (mapping.mode == "r" and not writes and "overlapping_maps" in command.options)


def _rows(host: Host, region: Region) -> list[tuple[Host, Bytes]]:
    """Return each row of a map, with its bytes in the model."""
    rows, width = [row for plane in region.of(region.memory.data) for row in plane], region.size[0]
    return [(Host(host.block, host.offset + index * width, width), row) for index, row in enumerate(rows)]


def _colour(pixel: Bytes, image: Memory) -> bytes:
    return pixel.view(f"u{image.spec.pixel[1]}").astype(np.uint32).tobytes().ljust(16, b"\0")


def _uint(number: int) -> bytes:
    return struct.pack("I", number)


def _other_value(value: Noise | bytes) -> Noise | bytes:
    return value._replace(start=value.start + 1) if isinstance(value, Noise) else bytes(len(value))
