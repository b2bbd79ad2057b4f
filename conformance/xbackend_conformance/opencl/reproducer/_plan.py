"""Decides which steps of a record go into the program, and what its threads must wait for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xbackend_conformance.record import Unwritable, leaves
from xbackend_conformance.record.steps import (
    MAIN,
    SET_UP,
    UNKNOWN,
    Await,
    Block,
    Call,
    Callback,
    End,
    Entry,
    Expect,
    Holds,
    Host,
    Join,
    Look,
    Poll,
    Ref,
    Release,
    Return,
    Round,
    Start,
    Step,
    Store,
    Term,
    Value,
)

from .._prototypes import PROTOTYPES

_LONG = 40
"""A program of more calls is written with loops."""
_BUILDING = ("clCreateContext", "clCreateProgramWithSource", "clBuildProgram")


def is_query(step: Step) -> bool:
    return isinstance(step, Call) and step.name in PROTOTYPES and PROTOTYPES[step.name].gives == "info"


class Plan:
    def __init__(self, entries: Sequence[Entry], outcome: str, repeats: bool) -> None:
        self.repeats = repeats
        self.returns = {step.number: step for _, step in entries if isinstance(step, Return)}
        self.observations: dict[int, Call | Look] = {
            step.number: step for _, step in entries if isinstance(step, Call | Look)
        }
        if repeats:
            entries = _with_builds_as_set_up(entries, self.returns)
        self.set_up_length = sum(actor == SET_UP for actor, _ in entries)
        self.steps, self.verdict = self._followed(entries)
        """`verdict` is the expectation that did not hold, if any."""
        if outcome == "fail" and not any(isinstance(step, Expect) for _, step in self.steps):
            raise Unwritable("the check compared nothing that the record can follow")
        self.is_long = sum(isinstance(step, Call) for _, step in self.steps) > _LONG
        ended = {actor for actor, step in self.steps if isinstance(step, End)}
        self.actors = list(dict.fromkeys([MAIN, *self._introduced()]))
        active = {actor for actor, _ in self.steps}
        self.cut_off = [a for a in self.actors if a in active and a not in ended and self.verdict is None]
        """The actors that a hang or a crash stopped in the middle."""
        self.uses: dict[Value, list[int]] = defaultdict(list)
        for index, (_, step) in enumerate(self.steps):
            for leaf in _read_by(step):
                if isinstance(leaf, Value):
                    self.uses[leaf].append(index)
        self.inlined = set(self._inlined())
        self.awaits: dict[int, list[int]] = defaultdict(list)
        """For a step, by its index, the steps of other actors that must have been made before it."""
        self._order_actors()

    def _followed(self, entries: Sequence[Entry]) -> tuple[list[Entry], Expect | None]:
        """Return the steps of known actors, up to each one's first failure, with the set-up first."""
        steps, known, verdict = [], {MAIN, SET_UP}, None
        for actor, step in sorted(entries, key=lambda entry: entry.actor != SET_UP):
            if actor not in known or actor == UNKNOWN:
                continue
            if isinstance(step, Expect) and not self.can_test(step.claim):
                if step.held or verdict:
                    continue
                raise Unwritable(f'the record could not follow the condition for "{step.expected}"')
            steps.append(Entry(MAIN if actor == SET_UP else actor, step))
            known.update(_introduced_by(step))
            if isinstance(step, Expect) and not step.held:
                verdict = verdict or step
                known.discard(actor)
                if actor == MAIN and verdict is step:
                    break
        return steps, verdict

    def can_test(self, claim: Term) -> bool:
        looks = [self.observations.get(leaf.number) for leaf in leaves(claim) if isinstance(leaf, Value)]
        unknown_bytes = (
            isinstance(look.at, Holds) and look.at.contents is None
            for look in looks
            if isinstance(look, Look)
        )
        return claim is not None and None not in looks and not any(unknown_bytes)

    def _introduced(self) -> Iterator[int]:
        for _, step in self.steps:
            yield from _introduced_by(step)

    def _inlined(self) -> Iterator[int]:
        """Yield the observations that need no variable: those that are polled, or used once and at once."""
        waiting: dict[int, list[int]] = defaultdict(list)
        polling: set[int] = set()
        for index, (actor, step) in enumerate(self.steps):
            if isinstance(step, Look) or (isinstance(step, Call) and is_query(step)):
                if actor in polling:
                    yield step.number
                waiting[actor].append(step.number)
            elif not isinstance(step, Return):
                yield from (n for n in waiting.pop(actor, ()) if self.uses.get(Value(n)) == [index])
                if isinstance(step, Round | Poll):
                    (polling.add if isinstance(step, Round) else polling.discard)(actor)

    def _order_actors(self) -> None:
        """Make a thread wait for the objects that another makes, since such hand-overs are not recorded."""
        seen: dict[int, dict[int, int]] = defaultdict(dict)  # for each actor, how far others are known to be
        makers: dict[int, tuple[int, int]] = {}
        calls = {step.number: index for index, (_, step) in enumerate(self.steps) if isinstance(step, Call)}
        for index, (actor, step) in enumerate(self.steps):
            seen[actor][actor] = index
            if isinstance(step, Await):
                self.awaits[index].append(made_at := calls[step.call])
                seen[actor][self.steps[made_at].actor] = max(
                    made_at, seen[actor].get(self.steps[made_at].actor, -1)
                )
            for number in self._needs(step):
                maker, made_at = makers.get(number, (actor, -1))
                if seen[actor].get(maker, -1) < made_at:
                    self.awaits[index].append(made_at)
                    seen[actor][maker] = made_at
            for number in self._makes(step):
                makers[number] = actor, index
            for other in _introduced_by(step):
                seen[other] = {**seen[actor], actor: index if isinstance(step, Start) else index - 1}
            if isinstance(step, Join):
                for other, reached in seen[step.thread].items():
                    seen[actor][other] = max(reached, seen[actor].get(other, -1))

    def _needs(self, step: Step) -> Iterator[int]:
        return (leaf[0] for leaf in _read_by(step) if isinstance(leaf, Ref | Host | Value))

    def _makes(self, step: Step) -> Iterator[int]:
        if isinstance(step, Block | Look | Call) and step.number not in self.inlined:
            yield step.number
        if isinstance(step, Call):
            result = self.returns.get(step.number, Return(0)).result
            yield from (leaf[0] for leaf in leaves(result) if isinstance(leaf, Ref | Host))
            kinds = PROTOTYPES[step.name].parameters if step.name in PROTOTYPES else []
            for kind, argument in zip(kinds, step.arguments, strict=False):
                if kind == "kernel" and isinstance(argument, Ref):  # only one thread at a time may use it
                    yield argument.number


def _with_builds_as_set_up(entries: Sequence[Entry], returns: dict[int, Return]) -> list[Entry]:
    """A program that repeats itself makes its context and its programs once, unless they may be the point."""
    calls = [entry for entry in entries if isinstance(entry.step, Call)]
    builds = [(actor, step) for actor, step in calls if isinstance(step, Call) and step.name in _BUILDING]
    is_plain = all(
        actor in (MAIN, SET_UP)
        and step.number in returns
        and not returns[step.number].error
        and not _introduced_by(step)
        for actor, step in builds
    )
    others = ("clReleaseContext", "clReleaseProgram", "clCreateSubDevices", "clGetDeviceIDs")
    if not is_plain or any(isinstance(step, Call) and step.name in others for _, step in calls):
        return list(entries)
    moved = {step.number for _, step in builds}
    return [
        Entry(SET_UP if isinstance(step, Call | Return) and step.number in moved else actor, step)
        for actor, step in entries
    ]


def _introduced_by(step: Step) -> list[int]:
    if isinstance(step, Call):
        return [leaf.number for leaf in leaves(step.arguments) if isinstance(leaf, Callback)]
    return [step.thread] if isinstance(step, Start) else []


def _read_by(step: Step) -> Iterator[Term]:
    match step:
        case Call(arguments=term) | Expect(claim=term) | Poll(until=term) | Block(within=term):
            yield from leaves(term)
        case Store(host=term) | Look(at=Holds(host=term)) | Release(ref=term):
            yield term
