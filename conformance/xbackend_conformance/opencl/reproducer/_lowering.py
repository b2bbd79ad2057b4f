"""Replaces each call of the plugin's session in a record by the OpenCL calls that pyopencl makes for it.

The result has only calls of the C API, in the form that `_prototypes` describes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from xbackend_conformance.record.steps import (
    Block,
    Call,
    Entry,
    Expect,
    Host,
    Name,
    Op,
    Poll,
    Reading,
    Ref,
    Return,
    Term,
    Value,
)

from .._constants import ERRORS, STATUSES, spell
from .._prototypes import PROTOTYPES
from ._images import call_for

STATUS = Name("CL_EVENT_COMMAND_EXECUTION_STATUS")

_DEVICE, _READ_WRITE = Name("device"), Name("CL_MEM_READ_WRITE")
_MAP_FLAGS = {"r": "CL_MAP_READ", "w": "CL_MAP_WRITE_INVALIDATE_REGION", "rw": "CL_MAP_READ | CL_MAP_WRITE"}
_QUEUE_FLAGS = {
    "out_of_order": "CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE",
    "profiling": "CL_QUEUE_PROFILING_ENABLE",
}
_TIMES = ("queued", "submit", "start", "end")
_ORIGINS = {
    "command": "CL_EVENT_COMMAND_TYPE",
    "queue": "CL_EVENT_COMMAND_QUEUE",
    "context": "CL_EVENT_CONTEXT",
}
_COMMAND_TYPES = {"launch": "NDRANGE_KERNEL", "unmap": "UNMAP_MEM_OBJECT", "user_event": "USER"} | {
    command: f"{command.upper()}_BUFFER" for command in ("write", "read", "copy", "fill", "map")
}
_NOUNS = {
    "clCreateUserEvent": "gate",
    "clCreateSubBuffer": "sub_buffer",
    "clCreateBuffer": "buffer",
    "clCreateImage": "image",
    "clEnqueueNDRangeKernel": "launch",
    "clEnqueueUnmapMemObject": "unmap",
}


def noun(call: Call, result: Ref | Host) -> str:
    gives = PROTOTYPES[call.name].gives if call.name in PROTOTYPES else "object"
    if isinstance(result, Host):
        return gives if gives in ("svm", "usm") else "mapped"
    if call.name in _NOUNS or not call.name.startswith("clEnqueue"):
        return _NOUNS.get(call.name, gives.removesuffix("s") or "handle")
    command = re.sub(
        r"^clEnqueue|WithWaitList|(KHR|INTEL).*|Mem(?=Fill)|Buffer(?=Rect|$)", "", call.name
    ).replace("SVM", "Svm")
    return re.sub(r"(?<=.)([A-Z])", r"_\1", command).lower()


def lower(entries: Sequence[Entry]) -> list[Entry]:
    calls = {step.number: step for _, step in entries if isinstance(step, Call)}
    returns = {step.number: step for _, step in entries if isinstance(step, Return)}
    lowered, last_of = [], {}
    for actor, step in entries:
        match step:
            case Call():
                *earlier, (name, arguments, result) = _expand(step, returns.get(step.number))
                for index, (other, its_arguments, its_result) in enumerate(earlier):
                    if isinstance(other, Block):
                        lowered.append(Entry(actor, other))
                        continue
                    number = _part(step.number, index)
                    lowered.append(Entry(actor, Call(number, other, its_arguments, step.may_fail)))
                    lowered.append(Entry(actor, Return(number, its_result)))
                if name:
                    last_of[step.number] = result
                    lowered.append(Entry(actor, step._replace(name=name, arguments=arguments)))
            case Return(number, _, error, code):
                if number in last_of:
                    error = spell(code, ERRORS) if code and code in ERRORS.values() else error
                    lowered.append(Entry(actor, step._replace(result=last_of[number], error=error)))
            case Expect():
                lowered.append(Entry(actor, step._replace(claim=_claim(step.claim, calls))))
            case Poll():
                lowered.append(Entry(actor, step._replace(until=_claim(step.until, calls))))
            case _:
                lowered.append(Entry(actor, step))
    return lowered


def _part(number: int, index: int) -> int:
    """Return a number for one of the OpenCL calls, other than the last, that a recorded call stands for."""
    return -(number * 8 + index)


def _expand(call: Call, ending: Return | None) -> Iterator[tuple[Any, list[Term], Term]]:
    """Yield each OpenCL function with its arguments and result. An error is taken to be the last one's."""
    result = ending and ending.result
    made = result if isinstance(result, list) else [result, None]
    words: list[Term] = [call.name, *call.arguments]
    match words:
        case "open", _:
            yield "clCreateContext", [None, [_DEVICE], None], result
        case ["close", _] | ["free", _, _]:  # a freed buffer is released when its handle is dropped
            yield "", [], None
        case "create_queue", context, *options:
            flags = [_QUEUE_FLAGS[option.text] for option, chosen in options if chosen]
            yield "clCreateCommandQueue", [context, _DEVICE, Name(" | ".join(flags) or "0")], result
        case "allocate", context, nbytes:
            yield "clCreateBuffer", [context, _READ_WRITE, nbytes, None], result
        case "allocate_from", context, host:
            copying = Name("CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR")
            yield "clCreateBuffer", [context, copying, host.nbytes, host], result
        case "allocate_pinned", context, nbytes:
            yield (
                "clCreateBuffer",
                [context, Name("CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR"), nbytes, None],
                made[0],
            )
            if result:
                yield "clCreateCommandQueue", [context, _DEVICE, 0], (queue := Ref(_part(call.number, 7)))
                yield (
                    "clEnqueueMapBuffer",
                    [queue, made[0], True, Name(_MAP_FLAGS["rw"]), 0, nbytes, []],
                    [made[1]],
                )
        case "allocate_shared", context, nbytes:
            host = made[1] or Host(_part(call.number, 7), 0, nbytes)
            yield Block(host.block, nbytes), [], None
            yield (
                "clCreateBuffer",
                [context, Name("CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR"), nbytes, host],
                made[0],
            )
        case "view", _, memory, offset, nbytes:
            yield (
                "clCreateSubBuffer",
                [memory, 0, Name("CL_BUFFER_CREATE_TYPE_REGION"), [offset, nbytes]],
                result,
            )
        case ("write" | "read") as verb, _, queue, memory, offset, host, after:
            yield (
                f"clEnqueue{verb.title()}Buffer",
                [queue, memory, False, offset, host.nbytes, host, after],
                result,
            )
        case "copy", _, queue, target, to, source, start, nbytes, after:
            yield "clEnqueueCopyBuffer", [queue, source, target, start, to, nbytes, after], result
        case "fill", _, queue, memory, offset, nbytes, pattern, after:
            yield "clEnqueueFillBuffer", [queue, memory, pattern, offset, nbytes, after], result
        case ("marker" | "barrier") as verb, _, queue, after:
            yield f"clEnqueue{verb.title()}WithWaitList", [queue, after], result
        case "map", _, queue, memory, offset, nbytes, mode, after:
            yield (
                "clEnqueueMapBuffer",
                [queue, memory, False, Name(_MAP_FLAGS[mode]), offset, nbytes, after],
                result,
            )
        case "unmap", _, queue, memory, host, after:
            yield "clEnqueueUnmapMemObject", [queue, memory, host, after], result
        case ("flush" | "finish") as verb, _, queue:
            yield f"cl{verb.title()}", [queue], None
        case "wait", _, events:
            yield "clWaitForEvents", [events], None
        case "status", _, event:
            yield "clGetEventInfo", [event, STATUS], result
        case "profile", _, event:
            times: list[Term] = (
                [[name.text, time] for name, time in result] if result else [[_TIMES[0], None]]
            )
            for name, time in times:
                yield "clGetEventProfilingInfo", [event, Name(f"CL_PROFILING_COMMAND_{name.upper()}")], time
        case "event_origin", _, event:
            for query in _ORIGINS.values() if result else [_ORIGINS["command"]]:
                yield "clGetEventInfo", [event, Name(query)], None
        case "build", context, source, options:
            program = result or Ref(_part(call.number, 7))
            yield "clCreateProgramWithSource", [context, [source]], program
            yield "clBuildProgram", [program, [_DEVICE], " ".join(options), None], None
        case "kernel", _, program, name:
            yield "clCreateKernel", [program, name], result
        case (("set_memory" | "set_value"), kernel, index, value):
            yield "clSetKernelArg", [kernel, index, value], None
        case "set_local", kernel, index, nbytes:
            yield "clSetKernelArg", [kernel, index, [nbytes]], None
        case "launch", kernel, queue, size, local_size, *offsets, after:
            grid = [len(size), offsets[0] if offsets else None, size, local_size]
            yield "clEnqueueNDRangeKernel", [queue, kernel, *grid, after], result
        case "user_event", context:
            yield "clCreateUserEvent", [context], result
        case "set_user_event", _, event, status:
            yield "clSetUserEventStatus", [event, _status(status)], None
        case "set_callback", _, event, status, callback:
            yield "clSetEventCallback", [event, _status(status), callback], None
        case _:
            yield *(call_for(words) or (call.name, call.arguments)), result


def _status(status: Term) -> Term:
    return Name(spell(status, STATUSES)) if isinstance(status, int) else status


def _claim(term: Term, calls: dict[int, Call]) -> Term:
    """Point at the calls that now give the values, and give numbers the names that OpenCL has for them."""
    match term:
        case Op(symbol, [left, int() | str() as right]):
            return Op(symbol, [_claim(left, calls), _constant(right, left, symbol, calls)])
        case Op(symbol, operands):
            return Op(symbol, [_claim(operand, calls) for operand in operands])
        case Value(number, part) if part in _TIMES or part in _ORIGINS:
            parts = _TIMES if part in _TIMES else tuple(_ORIGINS)
            return Value(number if part == parts[-1] else _part(number, parts.index(part)))
    return term


def _constant(value: int | str, other: Term, symbol: str, calls: dict[int, Call]) -> Term:
    if isinstance(value, str) and value.isdigit():  # an extension's command type, which pyopencl can't name
        return Name(hex(int(value)))
    if isinstance(value, str):
        return Name(f"CL_COMMAND_{_COMMAND_TYPES.get(value, value.upper())}")
    match other:
        case Value(_, "code"):
            return Name(spell(value, ERRORS))
        case Value(number, "") if number in calls and calls[number].name == "status":
            return value if symbol in ("<", ">=") and not value else _status(value)
        case Reading("status"):
            return value if symbol in ("<", ">=") and not value else _status(value)
    return value
