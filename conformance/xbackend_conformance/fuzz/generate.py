"""Makes random programs.

Each program uses a random part of the device's features, so that the combinations within it come up often.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Sequence

from . import kernels
from .api import Offer
from .geometry import Geometry
from .program import (
    FAMILIES,
    HOST,
    HOST_POINTERS,
    LARGE,
    LINKS,
    LONG_LIST,
    Action,
    Command,
    Loop,
    NewMemory,
    NewQueue,
    Place,
    Step,
    features,
    words,
)

_ESSENTIAL = frozenset(["write", "read"])
_FAVOURED = (
    "launch",
    "copy",
    "queues",
    "user_event",
    "flush",
    "overwrite",
    "kernel_values",
    "same_memory",
    "release_memory",
    "map",
)
_STYLE_PERIOD = 40
_STYLES = {**dict.fromkeys([3, 11, 19, 27, 35], "large"), 6: "backlog", 26: "backlog", 17: "long"}
"""The costly kinds of program take turns with the others, so that even a short run has some of each."""
_NEEDED_BY_STYLE = {"large": words("large copy fill launch"), "backlog": words("loop launch")}
_FAMILY_CHOICES = [["buffer"]] * 6 + [["buffer", "image"]] * 3 + [["buffer", "svm"], ["buffer", "usm"]] * 2
_FAMILY_CHOICES += [["buffer", "image", "svm", "usm"]]
_BACKLOGS = [300] * 5 + [600] * 2 + [1100] * 5 + [2200] * 2 + [4300] * 3 + [8400]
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
    "set_user_event": 2, "release_event": 3, "release_queue": 0.5, "release_memory": 2,
}  # fmt: skip
_ANY_COMMAND = (*LINKS, "no_event", "overwrite", "needed_first", "late_user_event")
_OPTIONS = {
    "write": ("blocking", "pinned"),
    "read": ("blocking", "pinned"),
    "map": ("blocking", "invalidate", "overlapping_maps"),
    "launch": ("change_arguments", "release_kernel", "clone_kernel"),
}
_ACTION_OPTIONS = {
    **dict.fromkeys(("wait", "finish"), ("late_user_event",)),
    "set_user_event": ("late_user_event", "no_pause"),
}
_KERNEL_VARIATIONS = ["kernel_values"] * 5 + ["grid", "global_offset", "local_memory", "null_pointer"]
_VALUES = [(1, 8, 2), (16, 1, 32), (128, 64), (3, 12, 20, 24), (48, 100, 260), (4,) * 20, (7, 640)]
_PROGRAMS_PER_SIGNATURE = 200
_SCALES = [64, 600, 5000, 5000, 20_000, 70_000, LARGE - 1]
_LARGE_SCALES = (
    [1_300_000] * 2 + [2_600_000] * 2 + [5_500_000] * 5 + [11_000_000] * 3 + [21_000_000] * 2 + [40_000_000]
)
"""The most bytes that a program's memory can have."""


def generate(seed: int, number: int, offer: Offer, avoided: Iterable[frozenset[str]]) -> list[Step]:
    """Return a program that has none of the `avoided` combinations of features whole."""
    rng, style = random.Random(f"{seed} {number}"), _STYLES.get(number % _STYLE_PERIOD, "mixed")
    share = rng.choice([0.3, 0.5, 0.7, 0.9])
    allowed = {name for name in sorted(offer.features) if rng.random() < share} | _ESSENTIAL
    allowed |= {name for name in _FAVOURED if rng.random() < 0.5}
    allowed -= {"large", *["threads"] * (rng.random() < 0.4)}
    allowed |= _NEEDED_BY_STYLE.get(style, frozenset())
    families = rng.choice(_FAMILY_CHOICES)
    allowed -= {"svm", "usm", "image", *(kind for kind, family in FAMILIES.items() if family not in families)}
    allowed |= {kind for kind, family in FAMILIES.items() if family in families[1:] and rng.random() < 0.5}
    allowed |= {name for name, others in _IMPLIED.items() if allowed.intersection(others)}
    allowed &= offer.features
    for combination in sorted(map(sorted, avoided)):
        if combination and allowed.issuperset(combination):
            allowed.discard(
                rng.choice([name for name in combination if name not in _ESSENTIAL] or combination)
            )
    signatures = random.Random(f"{seed} {number // _PROGRAMS_PER_SIGNATURE}")
    values = tuple(1 + int(2 ** signatures.uniform(0, 7.5)) for _ in range(signatures.randint(1, 4)))
    return _Generator(rng, offer, frozenset(allowed), [*_VALUES, values]).program(style)


class _Generator:
    def __init__(
        self, rng: random.Random, offer: Offer, allowed: frozenset[str], signatures: list[tuple[int, ...]]
    ) -> None:
        self._rng, self._offer, self._allowed, self._signatures = rng, offer, allowed, signatures
        scale = rng.choice(_LARGE_SCALES if "large" in allowed else _SCALES)
        self._geometry = Geometry(rng, min(scale, offer.max_bytes))
        self._weights = {
            kind: weight * rng.choice([0.3, 1, 1, 3])
            for kind, weight in (_COMMANDS | _ACTIONS).items()
            if kind in allowed
        }
        self._chances = {name: rng.choice([0.05, 0.15, 0.5]) for name in sorted(allowed)}
        self._chances["overwrite"] = rng.choice([0.3, 1])
        self._last_id = 0
        self._queues: list[int] = [0]
        self._memories: list[NewMemory] = []
        self._commands: list[int] = []
        self._gates: list[int] = []
        self._maps: list[int] = []
        self._threads = 0

    def program(self, style: str) -> list[Step]:
        rng = self._rng
        steps = [step for _ in range(rng.randint(1, 3)) for step in self._keep(self._new_queue)]
        if style in ("backlog", "long"):
            self._geometry.scale = min(self._geometry.scale, 5000)
        while len(self._memories) < rng.randint(2, 3 if style == "large" else 5):
            steps += self._keep(self._new_memory)
        if "large" in self._allowed:
            self._weights = {kind: w / (1 if kind in _COMMANDS else 3) for kind, w in self._weights.items()}
            steps += self._steps(rng.randint(5, 16))
        elif style == "backlog" and "loop" in self._allowed:
            steps += self._steps(rng.randint(0, 6)) + self._backlog() + self._steps(rng.randint(0, 6))
        elif style == "long":  # with few points at which the host waits
            self._weights = {kind: w / (1 if kind in _COMMANDS else 200) for kind, w in self._weights.items()}
            self._chances = {name: chance / 50 for name, chance in self._chances.items()}
            steps += self._steps(rng.randint(300, 1500))
        else:
            steps += self._steps(rng.randint(5, 100))
        return steps + [step for memory in self._memories for step in self._read_back(memory)]

    def _steps(self, count: int, in_loop: bool = False) -> list[Step]:
        rng, steps = self._rng, list[Step]()
        for _ in range(count):
            if self._sometimes("threads", 0.5):
                self._threads = 0 if self._threads else rng.randint(1, 3)
            if not self._threads and (rng.random() < 0.06 or len(self._memories) < 2):
                steps += self._keep(self._new_queue if rng.random() < 0.2 else self._new_memory)
            elif not in_loop and self._sometimes("loop", 0.1):
                steps += self._loop(rng.choice([4, 20, 70, 150]) if self._geometry.scale <= 20_000 else 4)
            elif self._weights:
                kind = rng.choices(list(self._weights), list(self._weights.values()))[0]
                steps += self._keep(self._command if kind in _COMMANDS else self._action, kind)
        return steps

    def _loop(self, length: int) -> list[Step]:
        body = self._steps(self._rng.randint(1, 5), in_loop=True)
        return [Loop(length // len(body) + self._rng.randint(2, 5), tuple(body))] if body else []

    def _backlog(self) -> list[Step]:
        """Return a loop of very many small commands on one queue, in which the loss of any one shows."""
        rng, queue, self._threads = self._rng, self._queue(), 0
        kinds = [kind for kind in ("launch", "write", "fill", "copy", "read") if kind in self._allowed]
        chosen = rng.choices(
            kinds, [4 if kind == "launch" else 1 for kind in kinds], k=rng.choice([1, 1, 2, 3])
        )
        rounds = rng.choice(_BACKLOGS) // len(chosen) + rng.randint(1, 50)
        memory_kind = rng.choice(["buffer", *(m.kind for m in self._memories if m.family in ("svm", "usm"))])
        options = frozenset(name for name in ("no_event", "overwrite", "pinned") if self._sometimes(name))
        if queue and "out_of_order" in self._allowed:  # each command would need a marker for all before it
            options -= {"no_event"}
        width = rng.choice([4, 4, 16, 64])
        source = NewMemory(self._id(), (rounds * width, 1, 1), memory_kind)
        targets = [source._replace(id=self._id()) for _ in chosen]
        body: list[Step] = []
        for kind, target in zip(chosen, targets, strict=True):
            sides = {"write": (target.id, HOST), "read": (HOST, source.id), "copy": (target.id, source.id)}
            places = [Place(id) for id in sides.get(kind, [target.id])]
            command = Command(self._id(), kind, places[0], (*places, None)[1], (width, 1, 1), queue=queue)
            stride = width * (kind != "launch")
            body.append(command._replace(key=rng.randrange(60000), options=options, stride=stride))
        body += [Action("flush", (queue,))] * self._sometimes("flush")
        body += [Action("release_event", (command.id,))] * self._sometimes("release_event")
        gate = self._id() * ("user_event" in self._allowed and rng.random() < 0.6)
        first = Command(self._id(), "write", Place(source.id), Place(), source.shape, queue=queue, gate=gate)
        return self._keep(lambda: [source, *targets, first, Loop(rounds, tuple(body))])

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
        rng, geometry = self._rng, self._geometry
        kinds = [kind for kind in FAMILIES if kind in self._allowed]
        kind = rng.choice(
            [
                "buffer",
                "buffer",
                *kinds,
                *[kind for kind in kinds if kind not in (*HOST_POINTERS, "read_only")] * 2,
            ]
        )
        if self._memories and rng.random() < 0.35:  # most commands need two of a family
            kind = (like := rng.choice(self._memories)).kind
            if like.family == "image":
                return [like._replace(id=self._id())]
        if FAMILIES[kind] == "image":
            pixel = rng.choice(self._offer.pixels[kind])
            return [NewMemory(self._id(), geometry.image_shape(kind, math.prod(pixel)), kind, pixel=pixel)]
        if kind != "sub_buffer":
            return [NewMemory(self._id(), geometry.buffer_shape(), kind)]
        if not (parent := self._pick(lambda each: each.family == "buffer" and each.kind != kind)):
            return []
        offset = geometry.offset(parent.nbytes - 1, self._offer.alignment)
        return [NewMemory(self._id(), (geometry.size(parent.nbytes - offset), 1, 1), kind, parent.id, offset)]

    def _pick(self, test: Callable[[NewMemory], bool]) -> NewMemory | None:
        fitting = list(filter(test, self._memories))
        return self._rng.choice(fitting) if fitting else None

    # Commands

    def _command(self, kind: str) -> list[Step]:
        rng, gate, after = self._rng, 0, tuple[int, ...]()
        names = (*_ANY_COMMAND, *_OPTIONS.get(kind.removesuffix("_rect"), ()))
        options = frozenset(name for name in names if self._sometimes(name, 0.4 if name in LINKS else 1))
        if self._sometimes("user_event", 0.7):
            gate = self._gates[-1] if self._gates and rng.random() < 0.3 else self._id()
        if self._sometimes("long_wait_list", 0.3):
            after = tuple(self._commands[-self._geometry.size(300) - LONG_LIST :])
        elif self._sometimes("wait_list"):
            after = self._recent(self._commands + self._gates[-1:], rng.randint(1, 4))
        command = Command(self._id(), kind, key=rng.randrange(60000), gate=gate, after=after, options=options)
        command = command._replace(queue=self._queue(), thread=self._thread())
        if kind in ("marker", "barrier", "spin"):
            return [command]
        if kind == "unmap" and self._maps:
            return [command._replace(key=self._maps.pop(rng.randrange(len(self._maps))))]
        sides = self._memories_for(kind)
        return [self._on_memory(command, sides)] if sides else []

    def _memories_for(self, kind: str) -> list[NewMemory]:
        """Return a command's memory and perhaps a source for it, or nothing if none suits."""
        if not (memory := self._pick(lambda each: _suits(kind, each, self._offer))):
            return []
        reads_too = kind == "launch" and (memory.family == "image" or self._rng.random() < 0.45)
        if not (reads_too or kind.startswith("copy")):
            return [memory]
        source = self._pick(lambda each: _suits(kind, each, self._offer) and _go_together(kind, memory, each))
        return [memory, source] if source else []

    def _on_memory(self, command: Command, sides: list[NewMemory]) -> Command:
        rng, geometry, kind, memory = self._rng, self._geometry, command.kind, sides[0]
        multiple = max(side.pixel_bytes for side in sides)
        if kind == "fill" and memory.family != "image":
            multiple = 1 << rng.randrange(min(self._offer.max_pattern, memory.nbytes).bit_length())
            command = command._replace(values=(multiple,))
        size = geometry.extent(kind, sides, multiple)
        places = [geometry.place(kind, side, size, multiple) for side in sides]
        if kind.startswith(("write", "read")):
            places.append(geometry.place_on_host(kind, memory, size, self._sometimes("host_pitch", 3)))
        target, source = (*places, None)[:2]
        if kind.startswith("read") or kind == "host_read" or (kind == "map" and rng.random() < 0.4):
            target, source = source, target
        command = command._replace(target=target, source=source, size=size)
        return self._vary_kernel(command) if kind == "launch" and memory.family != "image" else command

    def _vary_kernel(self, command: Command) -> Command:
        """Change one thing at most, since each kernel and each grid costs a compilation."""
        rng = self._rng
        command = command._replace(groups=rng.choice([1, 1, 2, 7, 64, 300]))
        choice, chance = ("constant", 0.2) if command.source else (rng.choice(_KERNEL_VARIATIONS), 0.85)
        if choice not in self._allowed or rng.random() > chance:
            return command
        if choice == "kernel_values":
            return command._replace(values=rng.choice(self._signatures))
        if choice == "grid":
            options = command.options.union(["global_offset"] * self._sometimes("global_offset"))
            return command._replace(grid=rng.randrange(1, len(kernels.GRIDS)), options=options)
        return command._replace(options=command.options | {choice}, groups=min(command.groups, 32))

    def _read_back(self, memory: NewMemory) -> list[Step]:
        whole = Command(self._id(), "read", Place(), Place(memory.id), memory.shape, queue=self._queue())
        return self._keep(lambda: [whole])

    # Actions

    def _action(self, kind: str) -> list[Step]:
        if self._threads and kind not in ("flush", "finish", "wait", "status", "callback"):
            return []
        if kind == "release_memory":
            return self._release_memory()
        options = frozenset(name for name in _ACTION_OPTIONS.get(kind, ()) if self._sometimes(name, 2))
        action = Action(kind, self._subjects(kind), self._thread(), options)
        if kind in ("wait", "finish") and self._rng.random() < 0.5:
            return [action, Action("status", self._recent(self._commands, 2), action.thread)]
        return [action]

    def _subjects(self, kind: str) -> tuple[int, ...]:
        rng, queues = self._rng, self._queues
        match kind:
            case "release_queue":
                return (queues.pop(rng.randrange(1, len(queues))) if queues[1:] else -1,)
            case "flush" | "finish":
                return (self._queue(),)
            case "set_user_event":
                return self._recent(self._gates)
            case "retain":
                return (rng.choice([self._queue(), *(m.id for m in self._memories), *self._commands[-3:]]),)
        gates = self._gates[-1:] * (rng.random() < 0.2)
        return self._recent(self._commands + gates, rng.choice([1, 1, 2, 5]))

    def _release_memory(self) -> list[Step]:
        """Its bytes are first read or passed on, so that the commands that still use it matter."""
        if not (memory := self._pick(lambda each: True)):
            return []
        last_use = self._read_back(memory) if self._rng.random() < 0.6 else []
        self._memories.remove(memory)
        if memory.family == "svm" and "enqueue_free" in self._allowed and self._rng.random() < 0.6:
            return [*last_use, Command(self._id(), "enqueue_free", Place(memory.id), queue=self._queue())]
        return [*last_use, Action("release_memory", (memory.id,))]


def _suits(kind: str, memory: NewMemory, offer: Offer) -> bool:
    """Whether a command of this kind can use the memory."""
    if memory.kind == "sub_buffer" and not offer.native:
        return kind == "launch"
    match kind:
        case "host_read" | "host_write":
            return memory.kind in (
                ("svm_fine", "usm_host", "usm_shared") if offer.native else ["alloc_host_ptr"]
            )
        case "launch":
            return memory.family != "image" or memory.kind == "image_2d"
        case "migrate" if memory.family == "svm":
            return offer.version >= (2, 1)
        case "map" | "migrate":
            return memory.family != "usm"
    return kind != "unmap" and (memory.family == "buffer" or not kind.endswith("_rect"))


def _go_together(kind: str, target: NewMemory, source: NewMemory) -> bool:
    families = {target.family, source.family}
    if families == {"image"}:
        return target.pixel == source.pixel and (kind != "launch" or target is not source)
    if kind == "launch":
        return "image" not in families
    return len(families) == 1 or families == {"buffer", "image"}
