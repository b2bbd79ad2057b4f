"""Works out which steps of a record a verdict depends on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from xbackend_conformance.record import leaves
from xbackend_conformance.record.steps import (
    MAIN,
    Block,
    Call,
    Callback,
    Entry,
    Expect,
    Holds,
    Host,
    Look,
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

WAITS = ("clWaitForEvents", "clFlush", "clFinish")

_SHARED_KINDS = ("context", "program", "queue", "kernel", "sampler", "device", "devices")
"""Two commands that use one such object don't depend on each other for that reason."""
_ON_STATE = re.compile("^clGet|Callback|Free|SVMMap|SVMUnmap")
_MEMORY_KINDS = ("mem", "svm", "usm", "memory")


def numbers(term: Term) -> set[int]:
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


def used_by(step: Step) -> set[int]:
    match step:
        case Call(arguments=term) | Expect(claim=term) | Poll(until=term) | Block(within=term):
            return numbers(term)
        case Store(host=term) | Look(at=term) | Release(ref=term):
            return numbers(term)
    return set()


def arguments(call: Call, kind: str) -> list[Term]:
    pairs = zip(PROTOTYPES[call.name].parameters, call.arguments, strict=False)
    return [argument for its_kind, argument in pairs if its_kind == kind]


class Dependencies:
    """A graph of the steps, by their indices.

    Commands that share an event, or that may be pending on one queue together, go together both ways. So
    whatever orders two commands that are kept is kept too.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._results = {step.number: step.result for _, step in entries if isinstance(step, Return)}
        self.makers: dict[int, int] = {}
        """The step that made each number."""
        self._kinds: dict[int, str] = {}
        self._needs: dict[int, set[int]] = defaultdict(set)
        self._memory_of: dict[int, set[int]] = defaultdict(set)
        self._users_of: dict[int, set[int]] = defaultdict(set)
        self._kernel_arguments: dict[int, dict[Term, int]] = defaultdict(dict)
        self._pending: dict[int, list[int]] = defaultdict(list)
        self._out_of_order: set[int] = set()
        rounds: dict[int, int] = {}
        for index, (actor, step) in enumerate(entries):
            if isinstance(step, Round):
                rounds[actor] = index
            elif actor in rounds:
                self._link(index, [rounds.pop(actor) if isinstance(step, Poll) else rounds[actor]])
            if actor in self.makers:  # a callback
                self._needs[index].add(self.makers[actor])
            self._note_results(index, step)
            self._note_uses(index, step)
            if isinstance(step, Call):
                self._note_order(index, step, actor)

    def of_verdict(self, all_memory: bool) -> set[int]:
        """Return the steps that the failed expectation, or the calls that did not return, depend on.

        Memory that no expectation looks at may hold anything, so its other commands are left out. With
        `all_memory` they are kept.
        """
        steps = list(enumerate(step for _, step in self._entries))
        todo = [i for i, step in steps if isinstance(step, Expect) or self._is_stuck(step)] or [*dict(steps)]
        todo += [
            i
            for i, step in steps
            if not isinstance(step, Call | Return | Look | Block | Store | Release | Round | Poll)
        ]
        if any(isinstance(step, Look) and step.at[0] == "done" for _, step in steps):
            todo += [index for index, (actor, _) in enumerate(self._entries) if actor > MAIN]
        kept, with_memory, seen = set[int](), set[int](), set[int]()
        while todo:
            if (index := todo.pop()) not in kept:
                kept.add(index)
                todo += self._needs[index]
            if all_memory or index in with_memory or self._examines_memory(index):
                for memory in self._memory_of[index] - seen:
                    seen.add(memory)
                    with_memory |= self._users_of[memory]
                    todo += self._users_of[memory]
        return kept

    def _examines_memory(self, index: int) -> bool:
        """Whether a step looks at a memory's bytes, or depends on its state."""
        step = self._entries[index].step
        return isinstance(step, Look) or (isinstance(step, Call) and bool(_ON_STATE.search(step.name)))

    def _is_stuck(self, step: Step) -> bool:
        return isinstance(step, Call) and step.number not in self._results

    def _link(self, index: int, others: Iterable[int]) -> None:
        for other in others:
            self._needs[index].add(other)
            self._needs[other].add(index)

    def _note_results(self, index: int, step: Step) -> None:
        made: dict[int, str] = {}
        if isinstance(step, Call):
            gives, result = PROTOTYPES[step.name].gives, self._results.get(step.number)
            is_lasting = gives == "mapped" and not any(isinstance(leaf, Ref) for leaf in leaves(result))
            made = dict.fromkeys(numbers(result), "memory" if is_lasting else gives)
            made |= {leaf.number: "callback" for leaf in leaves(step.arguments) if isinstance(leaf, Callback)}
            if "OUT_OF_ORDER" in str(step.arguments[-1:]):
                self._out_of_order |= numbers(result)
        if isinstance(step, Call | Look | Block):
            made[step.number] = "memory" if isinstance(step, Block) else "observation"
        for number in made.keys() - self.makers.keys():
            self.makers[number], self._kinds[number] = index, made[number]
            if made[number] in (*_MEMORY_KINDS, "mapped", "mapped_image"):
                self._uses_memory(index, number)

    def _uses_memory(self, index: int, memory: int) -> None:
        self._memory_of[index].add(memory)
        self._users_of[memory].add(index)

    def _note_uses(self, index: int, step: Step) -> None:
        used, name = used_by(step), step.name if isinstance(step, Call) else ""
        for kernel in numbers(arguments(step, "kernel")) if isinstance(step, Call) else ():
            assert isinstance(step, Call)
            held = self._kernel_arguments[kernel]
            if name.startswith("clSetKernelArg"):
                held[step.arguments[1]] = index
            elif not name.startswith(("clRelease", "clRetain")):
                self._needs[index].update(held.values())
                used.update(*(used_by(self._entries[setting].step) for setting in held.values()))
                for clone in numbers(self._results.get(step.number)) if name == "clCloneKernel" else ():
                    self._kernel_arguments[clone] = dict(held)
        for number in used & self.makers.keys():
            kind, maker = self._kinds[number], self.makers[number]
            self._needs[index].add(maker)
            if name in WAITS or name.startswith("clSetKernelArg") or isinstance(step, Block):
                continue
            if kind in (*_MEMORY_KINDS, "mapped", "mapped_image"):
                self._uses_memory(index, number)
            is_counting = isinstance(step, Release) or name.startswith(("clRetain", "clRelease"))
            if is_counting or (
                kind not in _MEMORY_KINDS and (kind not in _SHARED_KINDS or _changes_an_object(name))
            ):
                self._needs[maker].add(index)

    def _note_order(self, index: int, call: Call, actor: int) -> None:
        pending, ended = self._pending[min(numbers(arguments(call, "queue")), default=0)], set[int]()
        if call.name.startswith("clEnqueue"):
            self._link(index, pending[-1:])
            pending.append(index)
            ended = {index} if "Write" not in call.name and True in arguments(call, "bool") else ended
        elif call.name == "clFinish":
            self._needs[index].update(pending[-1:])
            ended = set(pending)
        elif call.name == "clWaitForEvents":
            ended = {self.makers.get(number, -1) for number in used_by(call)}
        if not ended or actor > MAIN or self._is_stuck(call):  # others go on while a thread waits
            return
        for queue, commands in self._pending.items():
            if ended.issuperset(commands if queue in self._out_of_order else commands[-1:]):
                commands.clear()


def _changes_an_object(function: str) -> bool:
    """Whether a step is about a context, a program or a queue itself, as a build or a release is."""
    uses_it = function.startswith(("clEnqueue", "clCreate", "clSVM", "clGet", "clCommand"))
    return not (uses_it or "Alloc" in function or "Free" in function)
