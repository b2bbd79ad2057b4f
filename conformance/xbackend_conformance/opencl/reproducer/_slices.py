"""Leaves out of a check's record what has no bearing on its verdict.

Each result is a valid program whose expectation holds on a sound driver. Whether it still shows the fault is
not known until it has been run.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from xbackend_conformance.record import leaves
from xbackend_conformance.record.steps import (
    Block,
    Call,
    Callback,
    Entry,
    Expect,
    Holds,
    Host,
    Look,
    Loop,
    Poll,
    Reading,
    Ref,
    Release,
    Return,
    Round,
    Step,
    Store,
    Term,
    Value,
)

from .._prototypes import PROTOTYPES

_SHARED_KINDS = ("context", "program", "queue", "kernel", "sampler", "device")
"""Two calls that use one such object are not related for that reason alone."""
_READS = ("clEnqueueReadBuffer", "clEnqueueReadBufferRect", "clEnqueueReadImage")


def slices(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Yield shorter records, the shortest first."""
    steps = [step for _, step in entries]
    if any(isinstance(step, Loop) for step in steps):  # leaving out a release would make a leak
        return
    verdict = next((step for step in steps if isinstance(step, Expect) and not step.held), None)
    entries = [entry for entry in entries if not isinstance(entry.step, Expect) or entry.step is verdict]
    if verdict is not None:  # what follows it in its own thread is no part of a reproducer
        last = next(index for index, entry in enumerate(entries) if entry.step is verdict)
        entries = [e for index, e in enumerate(entries) if index <= last or e.actor != entries[last].actor]
    if all(step.name in PROTOTYPES for step in steps if isinstance(step, Call)):
        record = _Record(entries)
        if not record.verdict_needs_data:
            yield _tidied(record.related(by_memory=False))
        yield _tidied(record.related(by_memory=True))
        yield _tidied(entries)


def _numbers(term: Term) -> set[int]:
    """Return the numbers of the objects, memory, callbacks and observations in a term."""
    found = set()
    for leaf in leaves(term):
        if isinstance(leaf, Ref | Host | Callback | Value):
            found.add(leaf[0])
        elif isinstance(leaf, Holds):
            found.add(leaf.host.block)
        elif isinstance(leaf, Reading) and leaf.what != "clock":
            found.add(leaf.number)
    return found


def _used_by(step: Step) -> set[int]:
    match step:
        case Call(arguments=term) | Expect(claim=term) | Poll(until=term) | Block(within=term):
            return _numbers(term)
        case Store(host=term) | Look(at=term) | Release(ref=term):
            return _numbers(term)
    return set()


def _arguments(call: Call, kind: str) -> list[Term]:
    pairs = zip(PROTOTYPES[call.name].parameters, call.arguments, strict=False)
    return [argument for its_kind, argument in pairs if its_kind == kind]


def _is_command(step: Step) -> bool:
    return isinstance(step, Call) and step.name.startswith("clEnqueue")


class _Record:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._results = {step.number: step.result for _, step in entries if isinstance(step, Return)}
        self._makers: dict[int, int] = {}
        """The index of the step that made each number."""
        self._kinds: dict[int, str] = {}
        for index, (_, step) in enumerate(entries):
            if isinstance(step, Call | Look | Block):
                self._makers[step.number] = index
                self._kinds[step.number] = "memory" if isinstance(step, Block) else "other"
            if isinstance(step, Call):
                gives = PROTOTYPES[step.name].gives
                for made in leaves([self._results.get(step.number), step.arguments]):
                    if isinstance(made, Ref | Host | Callback) and made[0] not in self._makers:
                        self._makers[made[0]] = index
                        is_memory = gives in ("mem", "svm", "usm") or (
                            step.name == "clEnqueueMapBuffer"
                            and (isinstance(made, Host) and not self._event(step))
                        )
                        self._kinds[made[0]] = (
                            "memory" if is_memory else "other" if isinstance(made, Callback) else gives
                        )
        self._seeds = [
            index
            for index, (_, step) in enumerate(entries)
            if isinstance(step, Expect) or (isinstance(step, Call) and step.number not in self._results)
        ]
        looks = (step for _, step in entries if isinstance(step, Look) and isinstance(step.at, Holds))
        tested = {n for _, step in entries if isinstance(step, Expect | Poll) for n in _used_by(step)}
        self.verdict_needs_data = any(look.number in tested for look in looks)

    def _event(self, call: Call) -> int | None:
        made = (leaf for leaf in leaves(self._results.get(call.number)) if isinstance(leaf, Ref))
        return next((ref.number for ref in made), None)

    def related(self, by_memory: bool) -> list[Entry]:
        """Return the steps that the verdict is linked to, through events, queues and perhaps memory."""
        needs, links = self._relations(by_memory)
        actions = (Call, Look, Block, Store, Release, Return, Round, Poll)
        flow = [index for index, (_, step) in enumerate(self._entries) if not isinstance(step, actions)]
        has_threads = any(isinstance(step, Look) and step.at[0] == "done" for _, step in self._entries)
        blocked = [i for i, (actor, step) in enumerate(self._entries) if has_threads and actor > 0]
        kept, todo = set[int](), [*(self._seeds or range(len(self._entries))), *flow, *blocked]
        while todo:
            if (index := todo.pop()) not in kept:
                kept.add(index)
                todo += [*needs[index], *links[index]]
        made = {number for number, index in self._makers.items() if index in kept}
        entries = []
        for index, (actor, step) in enumerate(self._entries):
            if isinstance(step, Call) and index not in kept and step.name == "clWaitForEvents":
                if events := [event for event in step.arguments[0] if _numbers(event) <= made]:
                    entries.append(Entry(actor, step._replace(arguments=[events])))
                    made.add(step.number)
            elif isinstance(step, Call) and step.name in ("clFlush", "clFinish") and _used_by(step) <= made:
                entries.append(Entry(actor, step))
                made.add(step.number)
            elif index in kept or (isinstance(step, Return) and step.number in made):
                entries.append(Entry(actor, step))
        return entries

    def _relations(self, by_memory: bool) -> tuple[dict[int, set[int]], dict[int, set[int]]]:
        """Return for each step those that it needs, and those that need it just as much."""
        needs: dict[int, set[int]] = defaultdict(set)
        links: dict[int, set[int]] = defaultdict(set)
        pending: dict[int, list[int]] = defaultdict(list)  # by queue, commands that may not have ended
        arguments: dict[int, dict[Term, int]] = defaultdict(dict)
        rounds: dict[int, int] = {}
        out_of_order = {
            self._event(step)
            for _, step in self._entries
            if isinstance(step, Call) and "OUT_OF_ORDER" in str(step.arguments[-1:])
        }

        def link(index: int, others: Iterable[int]) -> None:
            for other in others:
                links[index].add(other)
                links[other].add(index)

        for index, (actor, step) in enumerate(self._entries):
            used, name = _used_by(step), step.name if isinstance(step, Call) else ""
            if isinstance(step, Round):
                rounds[actor] = index
            elif actor in rounds:
                link(index, [rounds.pop(actor) if isinstance(step, Poll) else rounds[actor]])
            if (
                isinstance(step, Call)
                and name.startswith("clSetKernelArg")
                and (kernel := _numbers(step.arguments[0]))
            ):
                arguments[min(kernel)][step.arguments[1]] = index
            elif isinstance(step, Call):
                for number in _numbers(_arguments(step, "kernel")):
                    needs[index].update(arguments[number].values())
                    used.update(*(_used_by(self._entries[i].step) for i in arguments[number].values()))
                    if name == "clCloneKernel" and (clone := self._event(step)):
                        arguments[clone] = dict(arguments[number])
            for number in used & self._makers.keys():
                kind, maker = self._kinds[number], self._makers[number]
                needs[index].add(maker)
                if name in ("clWaitForEvents", "clFlush", "clFinish") or name.startswith("clSetKernelArg"):
                    continue
                if kind in _SHARED_KINDS:  # a call on the object itself, such as a build or a release
                    is_about_it = not _is_command(step) and not name.startswith(
                        ("clCreate", "clSVM", "clGet")
                    )
                    needs[maker].update(
                        [index] * (is_about_it and "Alloc" not in name and "Free" not in name)
                    )
                elif kind != "memory" or (by_memory and not isinstance(step, Block)):
                    link(index, [maker])
            if isinstance(step, Call):
                self._order(index, step, pending, out_of_order, link)
        return needs, links

    def _order(
        self, index: int, call: Call, pending: dict[int, list[int]], out_of_order: set[int | None], link: Term
    ) -> None:
        """Link a command to those that may still be pending on its queue."""
        queue = min(_numbers(_arguments(call, "queue")), default=0)
        ended: set[int] = set()
        if _is_command(call):
            link(index, pending[queue][-1:])
            pending[queue].append(index)
            ended = {index} if "Write" not in call.name and True in _arguments(call, "bool") else ended
        elif call.name == "clFinish":
            ended = set(pending[queue])
        elif call.name == "clWaitForEvents":
            ended = {self._makers.get(number, -1) for number in _used_by(call)}
        if call.number in self._results and ended:
            for number, commands in pending.items():
                if number in out_of_order:
                    commands[:] = [] if ended.issuperset(commands) else commands
                elif commands and commands[-1] in ended:
                    commands.clear()


def _tidied(entries: Sequence[Entry]) -> list[Entry]:
    """Drop what nothing looks at: queries, kernels, flushes of idle queues, and what reads overwrite."""
    calls = [step for _, step in entries if isinstance(step, Call)]
    tested = {n for _, step in entries if isinstance(step, Expect | Poll) for n in _used_by(step)}
    returned = {step.number for _, step in entries if isinstance(step, Return)}
    read_by_host = {
        n for _, step in entries if isinstance(step, Look) and step.number in tested for n in _used_by(step)
    }
    read_by_driver = {n for call in calls if call.name not in _READS for n in _used_by(call)}
    kernels = {call.arguments[1] for call in calls if call.name == "clCreateKernel"}
    dropped, unflushed, kept = set[int](), set[int](), []
    for actor, step in entries:
        if isinstance(step, Call) and step.number in returned and step.number not in tested:
            queues = _numbers(_arguments(step, "queue"))
            if PROTOTYPES[step.name].gives == "info" or (step.name == "clFlush" and not queues & unflushed):
                dropped.add(step.number)
            unflushed = unflushed - queues if step.name == "clFlush" else unflushed | queues
            if step.name == "clCreateProgramWithSource" and kernels:
                step = step._replace(
                    arguments=[step.arguments[0], [_only(kernels, s) for s in step.arguments[1]]]
                )
        elif isinstance(step, Call):
            unflushed |= _numbers(_arguments(step, "queue"))
        is_unread = isinstance(step, Store) and step.host.block not in read_by_host | read_by_driver
        is_dropped = isinstance(step, Call | Return) and step.number in dropped
        if not (is_unread or is_dropped or (isinstance(step, Look) and step.number not in tested)):
            kept.append(Entry(actor, step))
    return kept


def _only(kernels: set[str], source: str) -> str:
    """Return a source without the paragraphs that define other kernels."""
    parts = source.split("\n\n")
    defined = [set(re.findall(r"kernel void (\w+)", part)) for part in parts]
    return "\n\n".join(
        part for part, names in zip(parts, defined, strict=True) if not names or names & kernels
    )
