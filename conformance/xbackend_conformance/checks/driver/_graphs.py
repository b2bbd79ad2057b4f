"""Random graphs of commands: making one, running it against a numpy model, and shrinking one that fails."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xbackend.plugin import Bytes

from ... import record
from ..._verdicts import same
from ._data import ACCESSES, NBYTES, advance, set_advance
from ._gates import Gate, UserGate
from ._queue import GROUP, Event
from ._rig import Rig

BUFFERS, QUEUES, GATES = 4, 3, 3
_NAMES = "ABCD"
_SIMPLIFICATIONS: list[dict[str, Any]] = [{"link": "list"}, {"gate": None}]
_STEADY_TRIES = 4
_UNIT = GROUP * 4  # the bytes of one work-group


class Step(NamedTuple):
    """A command. Its wait list is not stored: it follows from the steps before it."""

    kind: str
    queue: int
    buffer: int
    other: int
    """The buffer that a kernel or a copy reads."""
    offset: int
    other_offset: int
    nbytes: int
    key: int
    gate: int | None
    link: str
    """How it waits: with its own "list", or through a "marker" or a "barrier" that has the list."""

    def __str__(self) -> str:
        def part(buffer: int, offset: int) -> str:
            return f"{_NAMES[buffer]}[{offset}:{offset + self.nbytes}]"

        text = f"queue {self.queue}: {self.kind} {part(self.buffer, self.offset)}"
        if self.kind in ("kernel", "copy"):
            text += f" from {part(self.other, self.other_offset)}"
        return text


def generate(rng: np.random.Generator, length: int) -> list[Step]:
    def below(limit: int) -> int:
        return int(rng.integers(limit))

    steps = []
    for _ in range(length):
        units = 1 + below(NBYTES // _UNIT)
        buffer, other = rng.permutation(BUFFERS)[:2].tolist()
        offset, other_offset = (below(NBYTES // _UNIT - units + 1) * _UNIT for _ in range(2))
        steps.append(
            Step(
                kind=(*ACCESSES, "kernel", "kernel")[below(len(ACCESSES) + 2)],
                queue=below(QUEUES),
                buffer=buffer,
                other=other,
                offset=offset,
                other_offset=other_offset,
                nbytes=units * _UNIT,
                key=below(1 << 32),
                gate=below(GATES) if below(4) == 0 else None,
                link=("list", "list", "list", "marker", "barrier")[below(5)],
            )
        )
    return steps


def dependencies(steps: Sequence[Step], out_of_order: Sequence[bool]) -> list[list[int]]:
    """For each step, the earlier ones that it must list. Conflicts are between whole buffers."""
    writers: dict[int, list[int]] = {buffer: [] for buffer in range(BUFFERS)}
    readers: dict[int, list[int]] = {buffer: [] for buffer in range(BUFFERS)}
    found = []
    for number, step in enumerate(steps):
        needed = set(writers[step.buffer])
        if step.kind in ("kernel", "copy"):
            needed.update(writers[step.other])
            readers[step.other].append(number)
        if step.kind == "read":
            readers[step.buffer].append(number)
        else:
            needed.update(readers[step.buffer])
            writers[step.buffer], readers[step.buffer] = [number], []
        found.append(sorted(n for n in needed if out_of_order[step.queue] or steps[n].queue != step.queue))
    return found


def describe(steps: Sequence[Step], out_of_order: Sequence[bool]) -> str:
    lines = []
    for number, (step, earlier) in enumerate(zip(steps, dependencies(steps, out_of_order), strict=True)):
        waits = [f"#{n}" for n in earlier] + [f"gate {step.gate}"] * (step.gate is not None)
        through = "" if step.link == "list" else f" through a {step.link}"
        lines.append(f"  #{number} {step}" + (f", after {', '.join(waits)}{through}" if waits else ""))
    return "\n".join(lines)


def _gates(rig: Rig, steps: Sequence[Step]) -> dict[int, Gate]:
    """Return the gates. A gate that is a kernel may occupy the device, so one such serves for all."""
    gates: dict[int, Gate] = {}
    for number in sorted({step.gate for step in steps if step.gate is not None}):
        gates[number] = next((g for g in gates.values() if not isinstance(g, UserGate)), None) or rig.gate()
    return gates


def discrepancy(rig: Rig, steps: Sequence[Step], out_of_order: Sequence[bool]) -> str:
    """Run a graph, and say how its results differ from the model's, if they do.

    The record is then of this graph alone.
    """
    record.begin()
    used = sorted({step.buffer for step in steps} | {s.other for s in steps if s.kind in ("kernel", "copy")})
    models = {number: record.noise(number * NBYTES, NBYTES) for number in range(BUFFERS)}
    buffers = {number: rig.buffer(models[number].copy()) for number in used}
    queues = {number: rig.queue(out_of_order[number]) for number in sorted({step.queue for step in steps})}
    kernel, gates = rig.kernel("advance"), _gates(rig, steps)
    events: list[Event] = []
    results: list[tuple[str, Bytes, Bytes]] = []
    for step, earlier in zip(steps, dependencies(steps, out_of_order), strict=True):
        queue, buffer = queues[step.queue], buffers[step.buffer]
        other = buffers.get(step.other, buffer)
        after = [events[n] for n in earlier] + ([] if step.gate is None else [gates[step.gate]])
        if after and step.link == "marker":
            after = [queue.marker(after)]
        elif after and step.link == "barrier":
            queue.barrier(after)
            after = []
        part = models[step.buffer][step.offset :][: step.nbytes]
        other_part = models[step.other][step.other_offset :][: step.nbytes]
        host = rig.pinned(step.nbytes)
        host[:] = record.noise(step.key, step.nbytes)
        if step.kind == "kernel":
            advance(part, other_part, step.key)
            set_advance(kernel, buffer, step.offset // 4, other, step.other_offset // 4, step.key)
            events.append(queue.launch(kernel, (step.nbytes // 4,), after=after))
        elif step.kind == "copy":
            part[:] = other_part
            events.append(queue.copy(buffer, step.offset, other, step.other_offset, step.nbytes, after))
        elif step.kind == "fill":
            part[:] = np.resize(host[:4], step.nbytes)
            events.append(queue.fill(buffer, step.offset, step.nbytes, host[:4].tobytes(), after))
        elif step.kind == "write":
            part[:] = host
            events.append(queue.write(buffer, step.offset, host, after))
        else:
            results.append((f"what #{len(events)} read", host, part.copy()))
            events.append(queue.read(buffer, step.offset, host, after))
    for gate in dict.fromkeys(gates.values()):
        gate.settle(*events)
        gate.open()
    rig.wait(*events)
    results += [(f"buffer {_NAMES[n]}", rig.contents(buffers[n]), models[n]) for n in used]
    for queue in queues.values():  # or every later graph would flush them
        queue.release()
    for name, seen, wanted in results:
        if not record.expected(same(seen, wanted), f"{name} to be as if the commands had run one by one"):
            return f"{name} is wrong"
    return ""


def shrink(steps: list[Step], fails: Callable[[list[Step]], bool]) -> list[Step]:
    """Drop runs of steps, ever shorter, then simplify the rest, for as long as the graph still fails."""
    run = len(steps) // 2
    while run:
        before = len(steps)
        for start in reversed(range(0, before, run)):
            if (candidate := steps[:start] + steps[start + run :]) and fails(candidate):
                steps = candidate
        run = run // 2 if run > 1 else int(len(steps) < before)
    for number, change in itertools.product(range(len(steps)), _SIMPLIFICATIONS):
        candidate = [*steps[:number], steps[number]._replace(**change), *steps[number + 1 :]]
        if candidate != steps and fails(candidate):
            steps = candidate
    return steps


def steady(steps: list[Step], fails: Callable[[list[Step]], bool]) -> list[Step]:
    """Without a gate, a missing dependency is only a race. Hold a command back, if the fault then stays."""
    if all(step.gate is None for step in steps):
        for number, step in enumerate(steps[:_STEADY_TRIES]):
            candidate = [*steps[:number], step._replace(gate=0), *steps[number + 1 :]]
            if all(fails(candidate) for _ in range(_STEADY_TRIES)):
                return candidate
    return steps
