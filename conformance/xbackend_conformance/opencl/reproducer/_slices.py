"""Leaves out of a check's record what has no bearing on its verdict.

Each result is a valid program whose expectation holds on a sound driver. Whether it still shows the fault is
not known until it has been run.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from xbackend_conformance.record.steps import Call, Entry, Expect, Look, Loop, Return, Store

from .._prototypes import PROTOTYPES
from ._dependencies import WAITS, Dependencies, arguments, numbers, used_by

_READS = ("clEnqueueReadBuffer", "clEnqueueReadBufferRect", "clEnqueueReadImage")


def slices(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    steps = [step for _, step in entries]
    if any(isinstance(step, Loop) for step in steps):  # leaving out a release would make a leak
        return
    if any(isinstance(step, Call) and step.name not in PROTOTYPES for step in steps):
        return
    verdict = next((step for step in steps if isinstance(step, Expect) and not step.held), None)
    entries = [entry for entry in entries if not isinstance(entry.step, Expect) or entry.step is verdict]
    if verdict is not None:  # what follows it in its own thread is no part of a reproducer
        last = next(index for index, entry in enumerate(entries) if entry.step is verdict)
        entries = [e for index, e in enumerate(entries) if index <= last or e.actor != entries[last].actor]
    entries = _without_unused(entries)
    dependencies = Dependencies(entries)
    for all_memory in False, True:
        yield _without_unused(list(_only(entries, dependencies.of_verdict(all_memory), dependencies.makers)))
    yield entries


def _only(entries: Sequence[Entry], kept: set[int], makers: dict[int, int]) -> Iterator[Entry]:
    """Yield the kept steps, and the waits and flushes that concern them."""
    made = {number for number, index in makers.items() if index in kept}
    for index, (actor, step) in enumerate(entries):
        if isinstance(step, Call) and index not in kept and step.name in WAITS:
            if step.name == "clWaitForEvents":
                step = step._replace(
                    arguments=[[each for each in step.arguments[0] if numbers(each) <= made]]
                )
            if used_by(step) and used_by(step) <= made:
                made.add(step.number)
                yield Entry(actor, step)
        elif index in kept or (isinstance(step, Return) and step.number in made):
            yield Entry(actor, step)


def _without_unused(entries: Sequence[Entry]) -> list[Entry]:
    """Drop what nothing looks at: queries, kernels, flushes of idle queues, and what reads overwrite."""
    steps = [step for _, step in entries]
    calls = [step for step in steps if isinstance(step, Call)]
    tested = {number for step in steps if not isinstance(step, Look) for number in used_by(step)}
    looks = [step for step in steps if isinstance(step, Look) and step.number in tested]
    read = set[int]().union(*map(used_by, looks), *(used_by(c) for c in calls if c.name not in _READS))
    untested = {step.number for step in steps if isinstance(step, Return)} - tested
    kernels = {call.arguments[1] for call in calls if call.name == "clCreateKernel"}
    dropped, unflushed, kept = set[int](), set[int](), []
    for actor, step in entries:
        if isinstance(step, Call):
            queues = numbers(arguments(step, "queue"))
            is_idle_flush = step.name == "clFlush" and not queues & unflushed
            if (PROTOTYPES[step.name].gives == "info" or is_idle_flush) and step.number in untested:
                dropped.add(step.number)
            unflushed = unflushed - queues if step.name == "clFlush" else unflushed | queues
            if step.name == "clCreateProgramWithSource" and kernels and len(step.arguments[1]) == 1:
                step = step._replace(
                    arguments=[step.arguments[0], [_with_kernels(kernels, *step.arguments[1])]]
                )
        is_unread = isinstance(step, Store) and step.host.block not in read
        is_dropped = isinstance(step, Call | Return) and step.number in dropped
        if not (is_unread or is_dropped or (isinstance(step, Look) and step.number not in tested)):
            kept.append(Entry(actor, step))
    return kept


def _with_kernels(kernels: set[str], source: str) -> str:
    """Return a source without the paragraphs that define other kernels, if it defines one of these."""
    parts = {part: set(re.findall(r"kernel void (\w+)", part)) for part in source.split("\n\n")}
    if not any(names & kernels for names in parts.values()):
        return source
    return "\n\n".join(part for part, names in parts.items() if not names or names & kernels)
