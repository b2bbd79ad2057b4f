"""Writes the steps of a record as the statements of C functions, one for each actor."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from xbackend.testing import one_line
from xbackend_conformance.record import Unwritable, leaves
from xbackend_conformance.record.steps import (
    MAIN,
    SET_UP,
    Block,
    Call,
    EndLoop,
    Expect,
    Host,
    Join,
    Look,
    Loop,
    Meet,
    Op,
    Pause,
    Poll,
    Ref,
    Release,
    Remark,
    Return,
    Start,
    Step,
    Store,
    Term,
    Value,
)

from .._prototypes import COUNTED, OBJECTS, PROTOTYPES, RESULTS
from ._plan import Plan, is_query
from ._terms import LONG_LIST, Terms, c_type
from ._text import string

_MAX_DEVICES = 1024
_FILLED = re.compile(r"(\w+) = allocate\((\d+)\); store\(\1, (.*, \2\))\);")
_THREADS_SECONDS = 0.1
"""How long a program lets its threads take to reach a blocking call."""


class Statements:
    def __init__(self, plan: Plan, terms: Terms) -> None:
        self._plan, self._terms = plan, terms
        self.bodies: dict[int, list[str]] = defaultdict(list)
        self.threads: list[int] = []
        self._running: set[int] = set()
        self._kinds: dict[int, str] = {}
        self._kernel_arguments: dict[str, str] = {}
        self._gates: list[str] = []
        self._queues: list[str] = []
        self._lines: dict[int, str] = {}
        awaited = sorted({mark for marks in plan.awaits.values() for mark in marks})
        marks = {mark: terms.variable("reached", "atomic_int") for mark in awaited}
        for index, (actor, step) in enumerate(plan.steps):
            body = self.bodies[SET_UP if index < plan.set_up_length else actor]
            body += [f"await(&{marks[mark]});" for mark in plan.awaits.get(index, ())]
            for statement in self._step(actor, step):
                body += [*terms.preparations, statement]
                terms.preparations.clear()
                _merge_store(body)
            if index in marks:
                body.append(f"{marks[index]} = 1;")
        self._conclude()

    def _step(self, actor: int, step: Step) -> Iterator[str]:
        terms = self._terms
        match step:
            case Call() if is_query(step):
                yield from self._query(step)
            case Call():
                for statement in self._call(step):
                    yield from [
                        statement,
                        *["overwrite_temporaries();"] * ("temporary(" in statement and step.transient),
                    ]
            case Remark(text):
                yield from ("", f"// {text}")
            case Look():
                yield from self._observe(step.number)
            case Block(number, nbytes, within):
                memory = f"allocate({nbytes})" if within is None else terms.plain(within)
                yield f"{terms.declare(number, 'unsigned char *')} = {memory};"
            case Store(host, None):
                yield f"// The check filled {terms.plain(host)} with bytes that are too many to repeat here."
            case Store(host, contents):
                yield from (f"store({place}, {data});" for place, data in terms.pieces(host, contents))
            case Release(ref) if self._kinds.get(ref.number) in COUNTED:
                self._queues = [queue for queue in self._queues if queue != terms.plain(ref)]
                yield f"CHECK(clRelease{COUNTED[self._kinds[ref.number]]}({terms.plain(ref)}));"
            case Expect():
                yield from self._expect(step)
            case Poll(Op("&&", parts) as until, seconds) if parts[LONG_LIST:] and self._plan.can_test(until):
                yield f"time_left = {seconds:g};"
                yield from (f"GO_ON_WAITING_UNTIL({terms.claim(part, noting=False)});" for part in parts)
            case Poll(until, seconds):
                known = until is not None and self._plan.can_test(until)
                yield f"WAIT_UNTIL({terms.claim(until, noting=False) if known else 0}, {seconds:g});"
            case Pause(seconds):
                yield f"sleep_for({max(seconds, _THREADS_SECONDS * bool(self._running - {actor})):g});"
            case Loop(rounds):
                yield f"for (long round = 0; measure_growth(round, {rounds}); round++) {{"
            case EndLoop():
                yield "}"
            case Start(thread):
                self.threads.append(thread)
                self._running.add(thread)
                yield f"start_thread(&{terms.names[thread]});"
            case Join(thread) if thread in self.threads:
                self._running.discard(thread)
                yield f"await(&{terms.names[thread]}.done);"
            case Meet(number, parties):
                if number not in self._lines:
                    self._lines[number] = terms.variable("arrived", "atomic_int")
                yield f"meet(&{self._lines[number]}, {parties});"

    def _expect(self, step: Expect) -> Iterator[str]:
        if step is self._plan.verdict:
            yield from ("", "// The fault shows here.")
        parts = (
            step.claim.operands if isinstance(step.claim, Op) and step.claim.symbol == "&&" else [step.claim]
        )
        for part in parts:
            yield f"EXPECT({self._terms.claim(part, noting=True)}, {string(one_line(step.expected))});"
        if step is self._plan.verdict and not self._plan.repeats:
            yield "behaves();"

    def _observe(self, number: int) -> Iterator[str]:
        if Value(number) in self._plan.uses and number not in self._plan.inlined:
            expression = self._terms.observation(number)
            yield f"{self._terms.keep(Value(number), 'seen')} = {expression};"

    def _query(self, call: Call) -> Iterator[str]:
        """Leave out a query whose answer the check did not use, unless it is what went wrong."""
        if Value(call.number, "code") in self._plan.uses or call.number not in self._plan.returns:
            arguments = ", ".join(self._terms.arguments(call))
            yield from self._judged(call, f"{call.name}({arguments}, sizeof(cl_long), &(cl_long){{0}}, NULL)")
        yield from self._observe(call.number)

    def _call(self, call: Call) -> Iterator[str]:
        if call.name not in PROTOTYPES:
            raise Unwritable(f"the plugin does not know which OpenCL calls its method `{call.name}` makes")
        terms, kinds, gives = self._terms, PROTOTYPES[call.name].c_parameters, PROTOTYPES[call.name].gives
        arguments = terms.arguments(call)
        result = list(leaves(self._plan.returns.get(call.number, Return(0)).result))
        self._add_results(call, arguments, result)
        if call.name == "clSetKernelArg" and self._must_succeed(call):
            place = ", ".join(arguments[:2])
            if self._kernel_arguments.get(place) == arguments[2]:
                return
            self._kernel_arguments[place] = arguments[2]
        if call.name == "clSetUserEventStatus" and arguments[1].startswith("-"):
            yield "after_termination = 1;"
        if call.name == "clReleaseCommandQueue" and arguments[0] in self._queues:
            self._queues.remove(arguments[0])
        target = ""
        if gives in ("enqueued", "mapped", "mapped_image") and len(arguments) == len(kinds):
            event = next(
                (self._made(ref, "event") for ref in result if isinstance(ref, Ref)), "(cl_event){0}"
            )
            arguments.append(f"&{event}")
        if gives in ("mapped", "mapped_image", "svm", "usm"):
            target = terms.declare(result[0].block, "unsigned char *") if isinstance(result[0], Host) else ""
        if gives == "mapped_image":
            row, plane = (
                terms.keep(Value(call.number, name), name, "size_t") for name in ("row_pitch", "slice_pitch")
            )
            arguments[-2:-2] = [f"&{row}", f"&{plane}"]
            if target:
                terms.pitches[result[0].block] = plane, result[3], row, result[2]
        if gives in OBJECTS and isinstance(result[0], Ref):
            target = self._made(result[0], gives)
            self._gates += [target] * (gives == "event")
            self._queues += [target] * (gives == "queue")
        if gives == "devices":
            array = terms.variable("devices", "device_list")
            for index, ref in enumerate(item for item in result if isinstance(item, Ref)):
                terms.names[ref.number] = f"{array}[{index}]"
            arguments += [str(_MAX_DEVICES), array, "NULL"]
        if gives in ("svm", "nothing"):
            yield f"{f'{target} = ' if target else ''}{call.name}({', '.join(arguments)});"
            if gives == "svm" and not target:
                raise Unwritable("an allocation of shared virtual memory failed")
        elif gives in (*OBJECTS, "mapped", "mapped_image", "usm"):
            creation = f"{call.name}({', '.join(arguments)}, &error)"
            yield from self._judged(call, f"{target} = {creation}" if target else creation, creates=True)
        else:
            yield from self._judged(call, f"{call.name}({', '.join(arguments)})")

    def _add_results(self, call: Call, arguments: list[str], result: list[Term]) -> None:
        """Insert the arguments that a check does not give: NULL, and the addresses that receive results."""
        count = 0
        for position, kind in enumerate(PROTOTYPES[call.name].c_parameters):
            if kind == "null":
                arguments.insert(position, "NULL")
            elif kind in RESULTS:
                made, kind = result[count] if count < len(result) else None, kind.removeprefix("new_")
                if isinstance(made, Ref):
                    variable = self._made(made, kind)
                else:
                    variable = self._terms.keep(Value(call.number, f"result_{count}"), "result", c_type(kind))
                arguments.insert(position, f"&{variable}")
                count += 1

    def _made(self, ref: Ref, kind: str) -> str:
        self._kinds[ref.number] = kind
        return self._terms.declare(ref.number, c_type(kind))

    def _must_succeed(self, call: Call) -> bool:
        ending = self._plan.returns.get(call.number)
        is_examined = Value(call.number, "code") in self._plan.uses
        return ending is not None and not (ending.error or call.may_fail or is_examined)

    def _judged(self, call: Call, expression: str, creates: bool = False) -> Iterator[str]:
        if call.number not in self._plan.returns:
            yield from ("", "// This call did not return.")
        macro = ("CHECK" if self._must_succeed(call) else "TRY") + "_NEW" * creates
        code = Value(call.number, "code")
        keeper = f"{self._terms.keep(code, 'code', 'cl_int')} = " if code in self._plan.uses else ""
        yield f"{keeper}{macro}({expression});"

    def _conclude(self) -> None:
        """Add what lets the program end on a sound driver, since the fault cut the record short."""
        plan, names, main = self._plan, self._terms.names, self.bodies[MAIN]
        if "behaves();" in main:
            return
        if plan.repeats:  # the next attempt must find nothing of this one running
            last = next((actor for actor, step in plan.steps if step is plan.verdict), MAIN)
            self.bodies[last] += self._open_gates()
            main += [f"await(&{names[thread]}.done);" for thread in sorted(self._running)]
            main += [f"TRY(clFinish({queue}));" for queue in self._queues * (plan.verdict is not None)]
            return
        if plan.verdict is not None:
            main += [*self._open_gates(), "await(&(atomic_int){0}); // another thread ends the program"]
            return
        if len(plan.cut_off) > 1:
            for actor in plan.cut_off:
                self.bodies[actor] += self._open_gates()
        for actor in plan.cut_off[1:]:
            main.append(f"await(&{names[actor]}.{'done' if actor in self.threads else 'count'});")

    def _open_gates(self) -> list[str]:
        """Return the statements that set the user events which the check left unset."""
        calls = (step for _, step in self._plan.steps if isinstance(step, Call))
        opened = {
            self._terms.plain(call.arguments[0]) for call in calls if call.name == "clSetUserEventStatus"
        }
        lines = [
            f"TRY(clSetUserEventStatus({gate}, CL_COMPLETE));" for gate in self._gates if gate not in opened
        ]
        return [f"sleep_for({_THREADS_SECONDS});", *lines] if lines else []


def _merge_store(body: list[str]) -> None:
    """Make one statement of an allocation and a store that fills it."""
    if body[1:] and (found := _FILLED.fullmatch(f"{body[-2]} {body[-1]}")):
        body[-2:] = [f"{found[1]} = holding({found[3]});"]
