"""Makes random programs.

Each program uses a random part of the device's features, so that the combinations within it come up often.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Sequence

from . import kernels
from .api import Offer
from .program import (
    FAMILIES,
    HOST,
    LARGE,
    LINKS,
    Action,
    Command,
    Loop,
    NewMemory,
    NewQueue,
    Place,
    Step,
    Triple,
    features,
)

_ESSENTIAL = frozenset(["write", "read"])
_IMPLIED = {
    "unmap": ["map"],
    "set_user_event": ["user_event"],
    "queues": ["out_of_order", "profiling", "release_queue"],
    "wait_list": ["long_wait_list"],
    **{family: [kind for kind in FAMILIES if FAMILIES[kind] == family] for family in ("svm", "usm", "image")},
}
"""A feature that is of no use by itself, and those that bring it along."""
_COMMANDS = {
    "write": 5, "read": 5, "copy": 5, "fill": 4, "launch": 8, "write_rect": 2, "read_rect": 2, "copy_rect": 3,
    "map": 3, "unmap": 2, "marker": 2, "barrier": 2, "spin": 1, "migrate": 1, "host_read": 2, "host_write": 2,
}  # fmt: skip
_ACTIONS = {
    "flush": 3, "finish": 2, "wait": 2, "poll": 1, "status": 2, "pause": 0.5, "callback": 1, "retain": 1,
    "set_user_event": 2, "release_event": 3, "release_queue": 0.5, "release_memory": 1,
}  # fmt: skip
_ANY_COMMAND = (*LINKS, "no_event", "overwrite", "needed_first", "late_user_event")
_OPTIONS = {
    "write": ("blocking", "pinned"),
    "read": ("blocking", "pinned"),
    "map": ("blocking", "invalidate"),
    "launch": ("change_arguments", "release_kernel", "clone_kernel"),
}
_VALUES = [(1, 8, 2), (16, 1, 32), (128, 64), (3, 12, 20, 24), (48, 100, 260), (4,) * 20, (7, 640)]
_PROGRAMS_PER_SIGNATURE = 200
_SCALES = [64, 600, 5000, 5000, 20_000, 70_000, LARGE - 1]
_LARGE_SCALES = [(1 << 20) + 5000] * 4 + [(2 << 20) + 5000] * 2 + [5 << 20] * 4 + [9 << 20, 18 << 20]
"""The most bytes that a program's memory can have."""


def generate(seed: int, number: int, offer: Offer, avoided: Iterable[frozenset[str]]) -> list[Step]:
    """Return a program that has none of the `avoided` combinations of features whole."""
    rng = random.Random(f"{seed} {number}")
    share = rng.choice([0.3, 0.5, 0.7, 0.9])
    allowed = {name for name in sorted(offer.features) if rng.random() < share} | _ESSENTIAL
    allowed |= {name for name in ("launch", "queues", "user_event") if rng.random() < 0.5}
    allowed -= {name for name, chance in (("large", 0.12), ("threads", 0.5)) if rng.random() > chance}
    allowed |= {name for name, others in _IMPLIED.items() if allowed.intersection(others)}
    allowed &= offer.features
    for combination in sorted(map(sorted, avoided)):
        if combination and allowed.issuperset(combination):
            allowed.discard(
                rng.choice([name for name in combination if name not in _ESSENTIAL] or combination)
            )
    signatures = random.Random(f"{seed} {number // _PROGRAMS_PER_SIGNATURE}")
    values = tuple(1 + int(2 ** signatures.uniform(0, 7.5)) for _ in range(signatures.randint(1, 4)))
    return _Generator(rng, offer, frozenset(allowed), [*_VALUES, values]).program()


class _Generator:
    def __init__(
        self, rng: random.Random, offer: Offer, allowed: frozenset[str], signatures: list[tuple[int, ...]]
    ) -> None:
        self._rng, self._offer, self._allowed, self._signatures = rng, offer, allowed, signatures
        self._scale = min(rng.choice(_LARGE_SCALES if "large" in allowed else _SCALES), offer.max_bytes)
        self._weights = {
            kind: weight * rng.choice([0.3, 1, 1, 3])
            for kind, weight in (_COMMANDS | _ACTIONS).items()
            if kind in allowed
        }
        self._chances = {name: rng.choice([0.05, 0.15, 0.5]) for name in sorted(allowed)}
        self._last_id = 0
        self._queues: list[int] = [0]
        self._memories: list[NewMemory] = []
        self._commands: list[int] = []
        self._gates: list[int] = []
        self._maps: list[int] = []
        self._threads = 0

    def program(self) -> list[Step]:
        rng = self._rng
        steps = [step for _ in range(rng.randint(1, 3)) for step in self._keep(self._new_queue)]
        while len(self._memories) < rng.randint(2, 5):
            steps += self._keep(self._new_memory)
        is_long = "large" not in self._allowed and rng.random() < 0.05
        if is_long:
            self._scale = min(self._scale, 4096)
        if "large" in self._allowed:
            steps += self._steps(rng.randint(4, 16))
        elif is_long and "loop" in self._allowed:
            steps += self._steps(rng.randint(0, 10)) + self._loop(rng.choice([300, 1100, 2500, 4500]))
        elif is_long:
            self._weights = {kind: w / (1 if kind in _COMMANDS else 200) for kind, w in self._weights.items()}
            self._chances = {name: chance / 50 for name, chance in self._chances.items()}
            steps += self._steps(rng.randint(300, 2000))
        else:
            steps += self._steps(rng.randint(5, 120))
        return steps + [step for memory in self._memories for step in self._read_back(memory)]

    def _steps(self, count: int, in_loop: bool = False) -> list[Step]:
        rng, steps = self._rng, list[Step]()
        for _ in range(count):
            if self._sometimes("threads", 0.5):
                self._threads = 0 if self._threads else rng.randint(1, 3)
            if not self._threads and (rng.random() < 0.06 or len(self._memories) < 2):
                steps += self._keep(self._new_queue if rng.random() < 0.2 else self._new_memory)
            elif not in_loop and self._sometimes("loop", 0.1):
                steps += self._loop(rng.choice([4, 20, 70, 150]) if self._scale <= 20_000 else 4)
            elif self._weights:
                kind = rng.choices(list(self._weights), list(self._weights.values()))[0]
                steps += self._keep(self._command if kind in _COMMANDS else self._action, kind)
        return steps

    def _loop(self, commands: int) -> list[Step]:
        """Return a loop of about this many steps, often all behind one user event."""
        rng, before = self._rng, list[Step]()
        if commands > 200:
            before = self._keep(lambda: [Command(self._id(), "marker", queue=self._queue(), gate=self._id())])
            self._weights = {kind: w / (1 if kind in _COMMANDS else 5) for kind, w in self._weights.items()}
            self._weights |= dict.fromkeys({"spin", "pause"} & set(self._weights), 0)
            self._allowed -= {"late_user_event"}
        threads, self._threads = self._threads, self._threads if commands < 200 else 0
        allowed, self._allowed = (
            self._allowed,
            self._allowed - {"threads"} if not self._threads else self._allowed,
        )
        body = self._steps(rng.randint(1, 4), in_loop=True)
        self._threads, self._allowed = threads, allowed
        rounds = commands // max(1, len(body)) + rng.randint(1, 9)
        body = [self._strided(step, rounds) if isinstance(step, Command) else step for step in body]
        return [*before * (rng.random() < 0.6), Loop(rounds, tuple(body))]

    def _strided(self, command: Command, rounds: int) -> Command:
        """Let each round use bytes of its own if there is room, so that a later one hides no mistake."""
        places = [place for place in (command.target, command.source) if place and place.memory]
        sizes = [memory.nbytes for memory in self._memories for place in places if memory.id == place.memory]
        is_flat = command.size[1:] == (1, 1) and not any(any(place.pitches) for place in places)
        width = command.values[0] if command.kind == "fill" else min(command.size[0], 4)
        if (
            command.kind not in ("write", "fill", "copy")
            or not is_flat
            or min(sizes, default=0) < rounds * width
        ):
            return command
        target, source = (place and Place(place.memory) for place in (command.target, command.source))
        return command._replace(target=target, source=source, size=(width, 1, 1), stride=width)

    def _keep(self, make: Callable[..., Sequence[Step]], *arguments: str) -> list[Step]:
        """Return what `make` gives, but for the steps that have features which the program leaves out."""
        steps = [step for step in make(*arguments) if features([step]) <= self._allowed]
        for step in steps:
            if isinstance(step, NewMemory):
                self._memories.append(step)
            elif isinstance(step, NewQueue):
                self._queues.append(step.id)
            elif isinstance(step, Command):
                self._commands.append(step.id)
                self._gates += [step.gate] * bool(step.gate)
                self._maps += [step.id] * (step.kind == "map")
        return steps

    # Numbers

    def _id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _sometimes(self, feature: str, factor: float = 1) -> bool:
        return feature in self._allowed and self._rng.random() < self._chances[feature] * factor

    def _size(self, most: int) -> int:
        """Return a number from 1 to `most`: often that itself, or one at or beside a power of two."""
        rng = self._rng
        anywhere = round(most ** rng.random())
        power = (1 << rng.randint(0, most.bit_length())) + rng.choice([-1, 0, 0, 1])
        size = rng.choice([anywhere, power, rng.randint(1, most), most])
        return min(max(size, 1), most)

    def _offset(self, most: int, multiple: int = 1) -> int:
        offset = self._rng.choice([0, most, self._size(most + 1) - 1, self._rng.randint(0, most)])
        return offset - offset % multiple

    def _queue(self) -> int:
        return self._rng.choice(self._queues)

    def _thread(self) -> int:
        return self._rng.randint(1, self._threads) if self._threads and "threads" in self._allowed else 0

    def _recent(self, ids: Sequence[int], count: int = 1) -> tuple[int, ...]:
        return tuple(
            ids[-min(len(ids), 1 + int(self._rng.expovariate(0.4)))] for _ in range(count * bool(ids))
        )

    # Objects

    def _new_queue(self) -> list[Step]:
        out_of_order = "out_of_order" in self._allowed and self._rng.random() < 0.6
        return [NewQueue(self._id(), out_of_order, self._sometimes("profiling"))]

    def _new_memory(self) -> list[Step]:
        rng, offer = self._rng, self._offer
        kinds = [
            kind
            for kind in FAMILIES
            if kind in self._allowed and FAMILIES[kind] in {"buffer", *self._allowed}
        ]
        kind = rng.choice(["buffer", "buffer", *kinds, *["sub_buffer"] * 3 * ("sub_buffer" in kinds)])
        if self._memories and rng.random() < 0.35:  # most commands need two of a family
            kind = (like := rng.choice(self._memories)).kind
            if like.family == "image":
                return [like._replace(id=self._id())]
        nbytes = max(self._size(self._scale), self._size(self._scale))
        if kind == "sub_buffer":
            parents = [each for each in self._memories if each.family == "buffer" and each.kind != kind]
            if not parents:
                return []
            parent = rng.choice(parents)
            offset = self._offset(parent.nbytes - 1, offer.alignment)
            return [
                NewMemory(self._id(), (self._size(parent.nbytes - offset), 1, 1), kind, parent.id, offset)
            ]
        if FAMILIES[kind] != "image":
            return [NewMemory(self._id(), (nbytes, 1, 1), kind)]
        pixel = rng.choice(offer.pixels[kind])
        rank = {"image_1d": 1, "image_2d": 2, "image_1d_array": 2}.get(kind, 3)
        most = min(
            256 if "array" in kind or rank == 3 else 2048,
            round((self._scale / pixel[0] / pixel[1]) ** (1 / rank)),
        )
        width, height, depth = (1 + self._size(max(most - 1, 1)) if axis < rank else 1 for axis in range(3))
        return [NewMemory(self._id(), (width * pixel[0] * pixel[1], height, depth), kind, pixel=pixel)]

    def _pick(self, test: Callable[[NewMemory], bool]) -> NewMemory | None:
        fitting = list(filter(test, self._memories))
        return self._rng.choice(fitting) if fitting else None

    # Commands

    def _command(self, kind: str) -> list[Step]:
        rng = self._rng
        names = (*_ANY_COMMAND, *_OPTIONS.get(kind.removesuffix("_rect"), ()))
        options = {name for name in names if self._sometimes(name, 0.4 if name in LINKS else 1)}
        command = Command(
            self._id(), kind, key=rng.randrange(60000), queue=self._queue(), thread=self._thread()
        )
        if self._sometimes("user_event", 0.7):
            command = command._replace(
                gate=self._gates[-1] if self._gates and rng.random() < 0.3 else self._id()
            )
        if self._sometimes("long_wait_list", 0.3):
            command = command._replace(after=tuple(self._commands[-self._size(300) - 8 :]))
        elif self._sometimes("wait_list"):
            command = command._replace(
                after=self._recent(self._commands + self._gates[-1:], rng.randint(1, 4))
            )
        command = command._replace(options=frozenset(options))
        if kind == "unmap":
            return (
                [command._replace(key=self._maps.pop(rng.randrange(len(self._maps))))] if self._maps else []
            )
        if kind in ("marker", "barrier", "spin"):
            return [command]
        return list(filter(None, [self._with_places(command)]))

    def _with_places(self, command: Command) -> Command | None:
        rng, kind = self._rng, command.kind
        memory = self._pick(lambda each: self._suits(kind, each))
        if memory is None:
            return None
        other = None
        if kind.startswith("copy") or (kind == "launch" and (memory.family == "image" or rng.random() < 0.6)):
            other = self._pick(lambda each: self._suits(kind, each) and _go_together(kind, memory, each))
            if other is None:
                return None
        sides = [memory, other] if other else [memory]
        pattern = (
            1 << rng.randrange(min(self._offer.max_pattern, memory.nbytes).bit_length())
            if kind == "fill"
            else 1
        )
        size = self._region(kind, sides, pattern)
        pixel = max(pattern, *(side.pixel_bytes for side in sides))
        if kind.endswith("_rect"):
            places = [self._in_rows(side.id, side.nbytes, size) for side in sides]
        else:
            places = [self._place(side, size, pixel) for side in sides]
        if kind.startswith(("write", "read")):
            places.append(self._on_host(kind, memory, size))
        target, source = (*places, None)[:2]
        if kind.startswith("read") or kind == "host_read" or (kind == "map" and rng.random() < 0.4):
            target, source = source, target
        command = command._replace(target=target, source=source, size=size)
        if kind == "fill":
            return command._replace(values=(pattern,))
        return self._vary_kernel(command) if kind == "launch" and memory.family != "image" else command

    def _suits(self, kind: str, memory: NewMemory) -> bool:
        if memory.kind == "sub_buffer" and not self._offer.native:
            return kind == "launch"
        if kind.startswith("host_"):
            return memory.kind in (
                ("svm_fine", "usm_host", "usm_shared") if self._offer.native else ["alloc_host_ptr"]
            )
        if kind == "migrate" and memory.family == "svm":
            return "svm_migrate" in self._offer.features
        if kind == "launch":
            return memory.family != "image" or memory.kind == "image_2d"
        return (
            memory.family == "buffer"
            if kind.endswith("_rect")
            else memory.family != "usm" or kind not in ("map", "migrate")
        )

    def _region(self, kind: str, sides: list[NewMemory], pattern: int) -> Triple:
        flat = min([side.nbytes for side in sides if side.family != "image"], default=self._scale)
        flat = max(1, flat // (2 if sides[1:] and sides[0] is sides[1] else 1))
        if images := [side for side in sides if side.family == "image"]:
            pixel = images[0].pixel_bytes
            width, height, depth = (min(image.shape[axis] for image in images) for axis in range(3))
            limits = {"map": (4, 2), "launch": (64, 1)}.get(kind, (height, depth))
            width = self._size(max(1, min(width, flat) // pixel)) * pixel
            height = self._size(max(1, min(height, limits[0], flat // width)))
            return width, height, self._size(max(1, min(depth, limits[1], flat // width // height)))
        if kind.endswith("_rect"):
            depth = self._size(min(flat, 5))
            height = self._size(min(flat // depth, 300))
            return self._size(max(1, flat // depth // height // self._rng.choice([1, 2, 4]))), height, depth
        return self._size(max(1, flat // pattern)) * pattern, 1, 1

    def _place(self, memory: NewMemory, size: Triple, multiple: int) -> Place:
        if memory.family != "image":
            return Place(
                memory.id, (self._offset(max(0, memory.nbytes - size[0] * size[1] * size[2]), multiple), 0, 0)
            )
        x, y, z = (memory.shape[axis] - size[axis] for axis in range(3))
        return Place(memory.id, (self._offset(x, memory.pixel_bytes), self._offset(y), self._offset(z)))

    def _in_rows(self, id: int, nbytes: int, size: Triple, multiple: int = 1) -> Place:
        """Return a place for rows, with gaps between them as far as there is room."""
        width, height, depth = size
        row = width + self._offset(max(0, min(nbytes // height // depth - width, 5000)), multiple)
        rows = height + self._offset(max(0, min(nbytes // row // depth - height, 5)))
        slices = max(depth, nbytes // row // rows)
        origin = (
            self._offset(row - width, multiple),
            self._offset(rows - height),
            self._offset(slices - depth),
        )
        return Place(id, origin, (row, row * rows))

    def _on_host(self, kind: str, memory: NewMemory, size: Triple) -> Place:
        has_rows = kind.endswith("_rect") or memory.family == "image"
        if has_rows and "host_pitch" in self._allowed and self._rng.random() < 0.6:
            return self._in_rows(HOST, 3 * size[0] * size[1] * size[2], size, memory.pixel_bytes)
        return Place(HOST, (0 if has_rows else self._offset(67), 0, 0))

    def _vary_kernel(self, command: Command) -> Command:
        """Change one thing at most, since each kernel and each grid costs a compilation."""
        rng = self._rng
        command = command._replace(groups=rng.choice([1, 1, 2, 7, 64, 300]))
        choices = (
            ["constant"]
            if command.source
            else ["kernel_values"] * 3 + ["grid", "global_offset", "local_memory", "null_pointer"]
        )
        if (choice := rng.choice(choices)) not in self._allowed or rng.random() < (
            0.8 if command.source else 0.3
        ):
            return command
        if choice == "kernel_values":
            return command._replace(values=rng.choice(self._signatures))
        if choice == "grid":
            offset = {"global_offset"} if self._sometimes("global_offset") else set()
            return command._replace(
                grid=rng.randrange(1, len(kernels.GRIDS)), options=command.options | offset
            )
        return command._replace(options=command.options | {choice}, groups=min(command.groups, 32))

    def _read_back(self, memory: NewMemory) -> list[Step]:
        whole = Command(self._id(), "read", Place(), Place(memory.id), memory.shape, queue=self._queue())
        return self._keep(lambda: [whole])

    # Actions

    def _action(self, kind: str) -> list[Step]:
        rng, thread = self._rng, self._thread()
        if self._threads and kind not in ("flush", "finish", "wait", "status", "callback"):
            return []
        options = frozenset(name for name in ("late_user_event", "no_pause") if self._sometimes(name, 2))
        if kind == "release_memory":
            return self._release_memory()
        if kind == "release_queue":
            return (
                [Action(kind, (self._queues.pop(rng.randrange(1, len(self._queues))),))]
                if self._queues[1:]
                else []
            )
        if kind in ("flush", "finish"):
            subjects: tuple[int, ...] = (self._queue(),)
        elif kind == "set_user_event":
            subjects = self._recent(self._gates)
        elif kind == "retain":
            subjects = (rng.choice([self._queue(), *(m.id for m in self._memories), *self._commands[-3:]]),)
        else:
            gates = self._gates[-1:] * (rng.random() < 0.2)
            subjects = self._recent(self._commands + gates, rng.choice([1, 1, 2, 5]))
        steps: list[Step] = [
            Action(
                kind,
                subjects,
                thread,
                options if kind in ("set_user_event", "wait", "finish") else frozenset(),
            )
        ]
        if kind in ("wait", "finish") and rng.random() < 0.5:
            steps.append(Action("status", self._recent(self._commands, 2), thread))
        return steps

    def _release_memory(self) -> list[Step]:
        """Its bytes are first read or passed on, so that the commands that still use it matter."""
        if not (memory := self._pick(lambda each: True)):
            return []
        last_use = self._read_back(memory) if self._rng.random() < 0.6 else []
        self._memories.remove(memory)
        if memory.family == "svm" and self._sometimes("enqueue_free", 3):
            return [*last_use, Command(self._id(), "enqueue_free", Place(memory.id), queue=self._queue())]
        return [*last_use, Action("release_memory", (memory.id,))]


def _go_together(kind: str, target: NewMemory, source: NewMemory) -> bool:
    if target.family == source.family == "image":
        return target.pixel == source.pixel and (kind != "launch" or target is not source)
    families = {target.family, source.family}
    return (
        "image" not in families if kind == "launch" else len(families) == 1 or families == {"buffer", "image"}
    )
