"""Makes the calls of a script on a driver, and tests its expectations."""

from __future__ import annotations

import operator
import threading
import time
from collections import defaultdict
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from xbackend import Error, OutOfMemory, Unsupported
from xbackend.plugin import Bytes, start_thread

from ..record import noise, steps
from ..record.steps import MAIN, SET_UP, Call, Callback, Entry, Holds, Host, Name, Noise, Op, Ref, Term, Value
from .api import Offer

THREAD_SLOTS = 16

_PAGE = 4096
_POLL_PAUSE = 0.0005
_COMPARISONS = {"==": operator.eq, ">": operator.gt, ">=": operator.ge, "<=": operator.le}


class Driver(Protocol):
    def offer(self) -> Offer: ...

    def call(self, step: Call, arguments: list[Any], result: Term, keep: list[object]) -> Any:
        """Make a call, and return what `result` describes. Add to `keep` what must outlive the call."""

    def constant(self, name: str) -> object: ...


class Failure(NamedTuple):
    symptom: str
    """It is "wrong_data", "wrong_status", "error", "hang" or "crash"; or "refused", which is no fault."""
    entry: int
    """The index of the script's entry at which it showed, or -1 if that was in the clean-up."""
    happened: str
    offset: int = 0
    """For wrong data, that of the first wrong byte."""
    output: str = ""


class Replay:
    def __init__(
        self, driver: Driver, set_up: dict[int, Any], positions: MutableSequence[int], patience: float
    ) -> None:
        """`set_up` has what earlier scripts made. Each thread notes its entry in `positions`."""
        self._driver, self._set_up, self._positions, self._patience = driver, set_up, positions, patience
        self._values: dict[int, Any] = {}
        self._keep: list[object] = []
        self._entries: Sequence[Entry] = ()
        self._actors: dict[int, list[int]] = defaultdict(list)
        self._marks: dict[int, threading.Event] = {}
        self._differences: dict[int, tuple[int, str]] = {}
        self.failure: Failure | None = None
        self.stopped = False
        """Whether a call failed. The script is then left in the middle, so the process is of no more use."""

    def set_up(self, entries: Sequence[Entry]) -> None:
        """Make the script's set-up calls, except those that an earlier script has made."""
        self._entries, self._values = entries, self._set_up
        wanted = [(index, step) for index, (actor, step) in enumerate(entries) if actor == SET_UP]
        self._act([i for i, step in wanted if isinstance(step, Call) and step.number not in self._set_up])
        self._values = dict(self._set_up)

    def run(self, entries: Sequence[Entry]) -> None:
        """Make the other calls. After an expectation that doesn't hold, the script goes on to its end."""
        self._entries, self._actors = entries, defaultdict(list)
        for index, (actor, step) in enumerate(entries):
            if type(step) is not steps.Return:
                self._actors[actor].append(index)
            if isinstance(step, steps.Await | steps.Start):
                self._marks[step[0]] = threading.Event()
        self._act(self._actors[MAIN])

    def _act(self, indices: list[int], slot: int = 0) -> None:
        position = 0
        round_start, time_left = 0, 0.0
        while position < len(indices) and not self.stopped:
            self._positions[slot] = index = indices[position]
            step, position = self._entries[index].step, position + 1
            try:
                if type(step) is Call:
                    self._call(step, cast(steps.Return, self._entries[index + 1].step).result)
                elif type(step) is steps.Round:
                    round_start, time_left = position, self._patience
                elif type(step) is steps.Poll:
                    if time_left > 0 and not self._resolve(step.until):
                        position, time_left = round_start, time_left - _idle_moment()
                else:
                    self._step(step, index)
            except Error as error:
                is_refusal = isinstance(error, OutOfMemory | Unsupported)
                self._stop(Failure("refused" if is_refusal else "error", index, str(error)))
            except Exception as error:
                self._stop(Failure("error", index, f"{type(error).__name__}: {error}"))
        self._positions[slot] = -1

    def _stop(self, failure: Failure) -> None:
        self.failure, self.stopped = self.failure or failure, True
        for mark in self._marks.values():
            mark.set()

    def _call(self, step: Call, result: Term) -> None:
        returned = self._driver.call(step, list(map(self._resolve, step.arguments)), result, self._keep)
        self._values[step.number] = returned if result is None else None
        for term, value in (
            zip(result, returned, strict=False) if type(result) is list else [(result, returned)]
        ):
            if isinstance(term, Ref | Host):
                self._values[term[0]] = value
        if step.number in self._marks:
            self._marks[step.number].set()

    def _step(self, step: steps.Step, index: int) -> None:
        match step:
            case steps.Block(number, nbytes, within):
                self._values[number] = _aligned(nbytes) if within is None else self._resolve(within)
            case steps.Store(host, [Noise(nbytes, start)]):
                self._resolve(host)[:] = noise(start, nbytes)
            case steps.Store(host, [steps.Repeat(_, pattern)]):
                self._resolve(host)[:] = pattern[0]
            case steps.Look(number, Holds(host, [bytes(wanted)])):
                self._values[number] = self._compare(number, self._resolve(host), np.frombuffer(wanted, "u1"))
            case steps.Look(number, steps.Reading(_, callback)):
                self._values[number] = len(self._values[callback])
            case steps.Expect(claim) if self.failure is None and not self._resolve(claim):
                if isinstance(claim, Value):
                    offset, happened = self._differences[claim.number]
                    self.failure = Failure("wrong_data", index, happened, offset)
                else:
                    self.failure = Failure("wrong_status", index, f"it is {self._resolve(claim.operands[0])}")
            case steps.Release(ref):
                del self._values[ref.number]
            case steps.Pause(seconds):
                time.sleep(seconds)
            case steps.Start(thread):
                slot = 1 + index % (THREAD_SLOTS - 1)
                start_thread("fuzz", lambda: self._act(self._actors[thread], slot))
            case steps.End():
                self._marks[self._entries[index].actor].set()
            case steps.Await(number) | steps.Join(number):
                self._marks[number].wait()

    def _compare(self, number: int, memory: Bytes, wanted: Bytes) -> bool:
        if not (differs := memory != wanted).any():
            return True
        first, count = int(differs.argmax()), np.count_nonzero(differs)
        seen = f"0x{memory[first]:02x} and not" if memory[first] != wanted[first] else "late to become"
        text = f"byte {first} is {seen} 0x{wanted[first]:02x}; {count} of {wanted.size} bytes differ"
        self._differences[number] = first, text
        return False

    def _resolve(self, term: Term) -> Any:
        kind = type(term)
        if kind is Ref or kind is Value:
            return self._values[term.number]
        if kind is list:
            return list(map(self._resolve, term))
        if kind is Host:
            block = self._values[term.block]  # a plugin's `unmap` needs the very array that `map` gave
            is_whole = isinstance(block, np.ndarray) and block.size == term.nbytes
            return block if is_whole else block[term.offset : term.offset + term.nbytes]
        if kind is Name:
            return self._driver.constant(term.text)
        if kind is Noise:
            return noise(term.start, term.nbytes).tobytes()
        if kind is Op:
            return _COMPARISONS[term.symbol](*map(self._resolve, term.operands))
        if kind is Callback:
            calls: list[object] = self._values.setdefault(term.number, [])
            listener: Callable[..., None] = lambda *arguments: calls.append(arguments)  # noqa: E731
            return listener
        return term


def _aligned(nbytes: int) -> Bytes:
    padded = np.empty(nbytes + _PAGE, np.uint8)
    return padded[-padded.ctypes.data % _PAGE :][:nbytes]


def _idle_moment() -> float:
    """Sleep, and return how much of the patience that used. Time in which the driver works counts less."""
    before = time.process_time() - time.thread_time()
    time.sleep(_POLL_PAUSE)
    is_idle = time.process_time() - time.thread_time() - before < _POLL_PAUSE / 4
    return _POLL_PAUSE if is_idle else _POLL_PAUSE / 8
