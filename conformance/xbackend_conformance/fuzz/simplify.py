"""Proposes smaller and plainer forms of a program. `reduce` keeps those that still show a fault."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from .program import (
    HOST,
    LINKS,
    LONG_LIST,
    Action,
    Command,
    Loop,
    NewMemory,
    NewQueue,
    Place,
    Program,
    Step,
    features,
    flattened,
)

_SIZE_CAPS = (16, 1 << 12, 1 << 17)
_KEPT_AT_END = 6
_PLAIN = {
    name: Command._field_defaults[name] for name in ("options", "thread", "queue", "gate", "after", "grid")
}


def rewritten(program: Program, change: Callable[[Step], Step | None]) -> list[Step]:
    """Apply a change to each step, in loops too. None removes a step."""
    steps: list[Step | None] = []
    for step in program:
        if isinstance(step, Loop):
            body = tuple(rewritten(step.steps, change))
            steps.append(step._replace(steps=body) if body else None)
        else:
            steps.append(change(step))
    return [step for step in steps if step is not None]


def _on_commands(program: Program, change: Callable[[Command], Command | None]) -> list[Step]:
    return rewritten(program, lambda step: change(step) if isinstance(step, Command) else step)


def _places(step: Step) -> list[Place]:
    return [place for place in (step.target, step.source) if place] if isinstance(step, Command) else []


def objects(steps: Iterable[Step]) -> list[Step]:
    return [step for step in steps if isinstance(step, NewQueue | NewMemory)]


def tidied(program: Program) -> list[Step]:
    """Drop the objects that no command uses, and the steps and names that refer to nothing."""
    steps = list(flattened(program))
    commands = [step for step in steps if isinstance(step, Command)]
    used = {id for step in commands for id in (step.id, step.queue, step.gate)}
    used |= {place.memory for step in commands for place in _places(step)}
    used |= {step.parent for step in steps if isinstance(step, NewMemory) and step.id in used}
    present = {0, *(step.id for step in steps if not isinstance(step, Action | Loop) and step.id in used)}
    present |= {step.gate for step in commands}

    def tidy(step: Step) -> Step | None:
        if isinstance(step, Command):
            after = tuple(id for id in step.after if id in present)
            step = step._replace(after=after, queue=step.queue * (step.queue in present))
            return step if all(place.memory in present for place in _places(step)) else None
        if isinstance(step, Action):
            is_on_queue = step.kind in ("flush", "finish")
            subjects = tuple(id * (id in present) for id in step.subjects if is_on_queue or id in present)
            return step._replace(subjects=subjects) if subjects or not step.subjects else None
        return step if isinstance(step, Loop) or step.id in used else None

    return rewritten(program, tidy)


# Changes to the whole program. One that is kept saves many small ones, each of which may cost a crash.


def slices(program: Program, failing: int) -> Iterator[list[Step]]:
    """Yield guesses at the part that matters, from the smallest on. `failing` is the index of a step."""
    program = list(program[: failing + 1])
    made = objects(program)
    others = [step for step in program if not isinstance(step, NewQueue | NewMemory)]
    parents = {step.id: step.parent or step.id for step in made if isinstance(step, NewMemory)}

    def memories(step: Step) -> set[int]:
        return {parents.get(place.memory, HOST) for each in flattened([step]) for place in _places(each)} - {
            HOST
        }

    wanted = memories(others[-1]) if others else set()
    related = [step for step in others[:-1] if memories(step) & wanted]
    for count in 0, 1, 2, 4, 8:
        yield [*made, *related[max(0, len(related) - count) :], *others[-1:]]
        yield [*made, *others[-count - 1 :]]
    yield [*made, *related, *others[-1:]]
    yield program


def sample(program: Program, share: float, rng: random.Random) -> list[Step]:
    """Return a random part of a program's steps and of their features. Later steps are kept more often."""
    steps, feature_share = list(flattened(program)), rng.choice([0.3, 0.7, 1])
    chances = {step: share ** (1 - 0.8**back) for back, step in enumerate(reversed(steps))}

    def thinned(step: Step) -> Step | None:
        if not isinstance(step, Command | Action):
            return step
        fields = {name: value for name, value in _PLAIN.items() if rng.random() > feature_share}
        options = frozenset(name for name in sorted(step.options) if rng.random() < feature_share)
        return _with(step, fields | {"options": options}) if rng.random() < chances[step] else None

    return rewritten(rng.choice([steps, program]), thinned)


def without_features(program: Program) -> Iterator[list[Step]]:
    yield _on_commands(program, lambda step: _with(step, _PLAIN))
    yield rewritten(program, lambda step: None if isinstance(step, Action) else step)
    for field, value in _PLAIN.items():
        yield rewritten(program, lambda step: _with(step, {field: value}))  # noqa: B023
    yield _on_commands(program, lambda step: step._replace(values=(4,)) if step.kind == "launch" else step)
    yield rewritten(program, lambda step: NewQueue(step.id) if isinstance(step, NewQueue) else step)
    for name in sorted(features(program)):
        yield rewritten(program, lambda step: _without(step, name))  # noqa: B023


def _with(step: Step, fields: dict[str, object]) -> Command:
    return step._replace(**{name: value for name, value in fields.items() if name in step._fields})  # type: ignore[arg-type, return-value]


def _without(step: Step, feature: str) -> Step | None:
    if not isinstance(step, Command | Action):
        return step
    return None if step.kind == feature else step._replace(options=step.options - {feature})


def as_loops(program: Program) -> Iterator[list[Step]]:
    """Yield programs with one command many times, for a fault that needs only a number of commands."""
    steps = list(flattened(program))
    commands = [step for step in steps if isinstance(step, Command)]
    queue = Counter(step.queue for step in commands).most_common(1)[0][0] if commands else 0
    held = [step._replace(queue=queue) for step in commands if step.gate][:1]
    last = [step for step in steps[-_KEPT_AT_END:] if isinstance(step, Command | Action)]
    rounds = 2 * sum(step.rounds * len(step.steps) if isinstance(step, Loop) else 1 for step in program)
    for step in {step.kind: step for step in commands}.values():
        repeated = step._replace(queue=queue, gate=0, after=(), options=step.options.difference(LINKS))
        checks = [_read_of(step)] if step.target and step.target.memory else []
        for body in [repeated], [repeated, *checks]:
            yield [*objects(steps), *held, Loop(rounds, tuple(body)), *checks, *last]


def _read_of(step: Command) -> Command:
    kind = "read_rect" if step.kind.endswith("_rect") else "read"
    return Command(0, kind, Place(), step.target, step.size, queue=step.queue)


def plainer_memory(program: Program) -> Iterator[list[Step]]:
    memories = [step for step in flattened(program) if isinstance(step, NewMemory)]
    special = [memory for memory in memories if memory.kind != "buffer"]
    by_family = [[each for each in special if each.family == memory.family] for memory in special]
    for chosen in special, *by_family, *([memory] for memory in special):
        yield _as_buffers(program, {memory.id: memory for memory in chosen})
    yield from (_in_parent(program, memory) for memory in special if memory.parent)
    for cap in _SIZE_CAPS:
        yield fitted(_on_commands(program, lambda step: _capped(step, cap, memories)))  # noqa: B023
    yield fitted(program)


def _as_buffers(program: Program, chosen: dict[int, NewMemory]) -> list[Step]:
    images = {id for id, memory in chosen.items() if memory.family == "image"}

    def change(step: Step) -> Step:
        if isinstance(step, NewMemory) and step.id in chosen:
            return NewMemory(step.id, (step.nbytes, 1, 1))
        uses_image = any(place.memory in images for place in _places(step))
        return _flat(step) if isinstance(step, Command) and uses_image else step

    return rewritten(program, change)


def _in_parent(program: Program, sub_buffer: NewMemory) -> list[Step]:
    def moved(place: Place | None) -> Place | None:
        if place is None or place.memory != sub_buffer.id:
            return place
        origin = place.origin[0] + sub_buffer.offset, *place.origin[1:]
        return place._replace(memory=sub_buffer.parent, origin=origin)

    return _on_commands(
        program, lambda step: step._replace(target=moved(step.target), source=moved(step.source))
    )


def _flat(step: Command) -> Command:
    """Return the command for as many bytes in one row, at the start of its memory."""
    target, source = (place and Place(place.memory) for place in (step.target, step.source))
    size = (step.size[0] * step.size[1] * step.size[2], 1, 1)
    return step._replace(kind=step.kind.removesuffix("_rect"), target=target, source=source, size=size)


def _capped(step: Command, cap: int, memories: list[NewMemory]) -> Command:
    """Keep a command's bytes within the first `cap` or so of its memory."""
    images = {memory.id for memory in memories if memory.family == "image"}
    rows = 2 if cap == _SIZE_CAPS[0] else 64
    size = (min(step.size[0], max(cap, step.values[0])), min(step.size[1], rows), min(step.size[2], 2))

    def capped(place: Place | None) -> Place | None:
        if place is None or (not any(place.pitches) and place.memory not in images):
            is_second = place and place is step.source and step.target and step.target.memory == place.memory
            return place and Place(place.memory, (size[0] * bool(is_second), 0, 0))
        row = size[0] + 16
        return Place(place.memory, pitches=(row, row * size[1]) if any(place.pitches) else (0, 0))

    return step._replace(target=capped(step.target), source=capped(step.source), size=size)


def fitted(program: Program) -> list[Step]:
    """Make each memory just large enough for its commands and its sub-buffers."""
    ends: dict[int, list[int]] = {}
    specs = {step.id: step for step in flattened(program) if isinstance(step, NewMemory)}
    rounds = max((step.rounds for step in program if isinstance(step, Loop)), default=1)

    def reach(id: int, *end: int) -> None:
        ends[id] = [max(pair) for pair in zip(ends.get(id, end), end, strict=True)]

    for step in flattened(program):
        for place in (place for place in _places(step) if place.memory in specs):
            assert isinstance(step, Command)
            x, y, z = (start + size for start, size in zip(place.origin, step.size, strict=True))
            if specs[place.memory].family == "image":
                reach(place.memory, x + step.stride * (rounds - 1), y, z)
            else:
                row, plane = (
                    place.pitches if any(place.pitches) else (step.size[0], step.size[0] * step.size[1])
                )
                reach(place.memory, (z - 1) * plane + (y - 1) * row + x + step.stride * (rounds - 1), 1, 1)
    for spec in specs.values():
        if spec.parent and spec.id in ends:
            reach(spec.parent, spec.offset + ends[spec.id][0], 1, 1)

    def fit(step: Step) -> Step:
        if not (isinstance(step, NewMemory) and step.id in ends):
            return step
        width, height, depth = map(min, ends[step.id], step.shape)
        return step._replace(shape=(width, height, max(depth, 2) if step.kind == "image_3d" else depth))

    return rewritten(program, fit)


def steadier(program: Program) -> Iterator[list[Step]]:
    """Yield programs with one command held back, which turns a missing dependency from a race into a rule."""
    gate = 1 + max((step.id for step in flattened(program) if isinstance(step, Command)), default=0) + 10**6
    queues = {0, *(step.id for step in program if isinstance(step, NewQueue))}
    for index, step in enumerate(program):
        if isinstance(step, Command) and not step.gate:
            marker = Command(gate + 1, "marker", queue=step.queue, gate=gate)
            for steps in [step._replace(gate=gate)], [marker, step]:
                held = [*program[:index], *steps, *program[index + 1 :]]
                yield held
                yield [*held, *(Action("flush", (queue,)) for queue in sorted(queues))]
                yield rewritten(held, _setting_late)


def _setting_late(step: Step) -> Step:
    """Let the host block while the user events are still unset."""
    if isinstance(step, Command | Action) and {step.kind, *step.options} & {"wait", "finish", "blocking"}:
        return step._replace(options=step.options | {"late_user_event"})
    return step


# Changes to one step


def variants(step: Step) -> Iterator[Program]:
    """Yield what could stand in the step's place."""
    if isinstance(step, Loop):
        yield list(step.steps)
        for index, inner in enumerate(step.steps):
            for others in [], *variants(inner):
                yield [step._replace(steps=(*step.steps[:index], *others, *step.steps[index + 1 :]))]
        yield from ([step._replace(rounds=rounds)] for rounds in _smaller(step.rounds, 2))
    elif isinstance(step, Command):
        yield from ([variant] for variant in _command_variants(step) if variant != step)
    elif isinstance(step, Action):
        yield from ([step._replace(options=step.options - {name})] for name in sorted(step.options))
        yield from ([step._replace(subjects=fewer)] for fewer in _fewer(step.subjects) if fewer)
        yield from [[step._replace(thread=0)]] * bool(step.thread)
    elif isinstance(step, NewQueue):
        yield from (
            [step._replace(**{name: False})] for name in ("out_of_order", "profiling") if getattr(step, name)
        )
    elif step.kind == "sub_buffer" and step.offset:
        yield [step._replace(offset=0)]


def _command_variants(step: Command) -> Iterator[Command]:
    kind, defaults = step.kind, Command._field_defaults
    if kind not in ("write", "read") and not kind.endswith("_rect"):
        blank = step._replace(values=(4,), grid=0, options=step.options - {"invalidate", "constant"})
        if step.target and step.target.memory:
            yield blank._replace(kind="write", source=Place())
        if step.source and step.source.memory:
            yield blank._replace(kind="read", target=Place())
    if kind.endswith("_rect"):
        yield _flat(step)
    if kind in ("barrier", "spin"):
        yield step._replace(kind="marker")
    if kind == "launch":
        yield step._replace(source=None)
    for name in ("options", "thread", "queue", "gate", "after", "values", "grid", "groups", "stride"):
        yield step._replace(**{name: defaults[name]})
    yield from (step._replace(options=step.options - {name}) for name in sorted(step.options))
    if len(step.after) > LONG_LIST:
        yield from (
            step._replace(after=(id,) * (len(step.after) - 1) + step.after[-1:]) for id in step.after[:2]
        )
    yield from (step._replace(after=fewer) for fewer in _fewer(step.after))
    if kind == "launch":
        yield from (step._replace(values=fewer) for fewer in _fewer(step.values) if fewer)
    for side in "target", "source":
        if place := getattr(step, side):
            yield _with(step, {side: Place(place.memory)})
            yield _with(step, {side: place._replace(origin=(0, 0, 0))})
    for axis in 2, 1, 0:
        for number in _smaller(step.size[axis], 1):
            yield step._replace(size=(*step.size[:axis], number, *step.size[axis + 1 :]))  # type: ignore[arg-type]


def _smaller(number: int, least: int) -> list[int]:
    """Limits in drivers are often powers of two, so the numbers tried lie at and beyond those."""
    power = 1 << max(0, (number - 1).bit_length() - 1)
    tried = {least, 4, 16, 128, power // 16, power // 2, power, *(power + more for more in (1, 4, 16, 128))}
    return sorted(each for each in tried if least <= each < number)


def _fewer(items: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    length = len(items) // 2 or len(items)
    while length:
        yield from (items[:start] + items[start + length :] for start in range(0, len(items), length)[:8])
        length //= 2
