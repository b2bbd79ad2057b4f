"""Writes the terms of a record as C expressions, and collects the variables and constants that they need."""

from __future__ import annotations

import textwrap
import zlib
from collections import Counter
from collections.abc import Iterator

from xbackend_conformance.record import Unwritable, describe, names, noise_start, spelled_out
from xbackend_conformance.record.steps import (
    Call,
    Callback,
    Contents,
    Holds,
    Host,
    Name,
    Noise,
    Op,
    Opaque,
    Reading,
    Ref,
    Repeat,
    Term,
    Value,
)

from .._prototypes import LISTS, OBJECTS, PROTOTYPES, RESULTS
from ._lowering import STATUS, noun
from ._plan import Plan
from ._text import long_string, string

TYPES = {
    "queue": "cl_command_queue",
    "device": "cl_device_id",
    "platform": "cl_platform_id",
    "out": "void *",
    "in": "const void *",
    "handle": "void *",
    "size": "size_t",
    "flags": "cl_bitfield",
}
_SEVERAL = {"pattern": ["const void *", "size_t"], "argument": ["size_t", "const void *"]}
_SCALARS = {1: "cl_uchar", 2: "cl_ushort", 4: "cl_uint", 8: "cl_ulong"}
_DESCRIPTION = ("type", "width", "height", "depth", "array_size", "row_pitch", "slice_pitch")
_MAX_LITERAL_BYTES, _MAX_PIECES, _WINDOW_BYTES = 32, 3, 8
LONG_LIST = 12
_BINDING = {"||": 1, "&&": 2, "&": 3, "==": 4, "!=": 4, "+": 5, "-": 5, "*": 6, "!": 7}


def c_type(kind: str) -> str:
    return TYPES.get(kind, f"cl_{kind}")


def c_types(kind: str) -> list[str]:
    """Return the types of the C arguments that one parameter of this kind stands for."""
    if kind in LISTS:
        return ["cl_uint", "const void *"]
    if kind.startswith("on_"):
        return ["void *", "void *"]
    if kind in (*OBJECTS, "bool", "int", "uint", "size", "flags", "out"):
        return [c_type(kind)]
    return _SEVERAL.get(kind, ["void *" if kind in RESULTS else "const void *"])


class Terms:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.names = names(plan.steps, noun)
        self.variables: dict[str, str] = {}
        """The C type of each variable."""
        self.constants: dict[str, str] = {}
        """The name of each long string, by its literal."""
        self.pitches: dict[int, tuple[str, int, str, int]] = {}
        """For a mapped image, the variable and the recorded value of its slice pitch and its row pitch."""
        self.preparations: list[str] = []
        """Statements that must come before the call whose arguments were last written."""
        self._is_transient = False
        self._values: dict[Value, str] = {}
        self._counts: Counter[str] = Counter()

    def variable(self, stem: str, c_type: str) -> str:
        self._counts[stem] += 1
        self.variables[name := f"{stem}_{self._counts[stem]}"] = c_type
        return name

    def declare(self, number: int, c_type: str) -> str:
        self.variables[self.names[number]] = c_type
        return self.names[number]

    def keep(self, value: Value, stem: str, c_type: str = "long long") -> str:
        """Declare the variable in which later steps find a value."""
        self._values[value] = self.variable(stem, c_type)
        return self._values[value]

    # Arguments

    def arguments(self, call: Call) -> list[str]:
        """Return C's arguments. A command that asks for no event has that NULL as its last."""
        kinds = [*PROTOTYPES[call.name].parameters, "event"]
        self._is_transient = call.transient
        return [self._argument(kind, term) for kind, term in zip(kinds, call.arguments, strict=False)]

    def _temporary(self, address: str, nbytes: int | str) -> str:
        return f"temporary({address}, {nbytes})" if self._is_transient else address

    def _computable(self, data: bytes) -> bytes | Noise:
        """In a long program, bytes of the noise are named by their place in it, which a loop can compute."""
        start = noise_start(data) if self._plan.is_long else None
        return data if start is None else Noise(len(data), start, False)

    def _value(self, data: bytes | Noise) -> tuple[str, int]:
        """Return the address and the size of bytes that are an argument."""
        data = self._computable(data) if isinstance(data, bytes) else data
        nbytes = data.nbytes if isinstance(data, Noise) else len(data)
        return self._temporary(self.plain(data), nbytes), nbytes

    def _argument(self, kind: str, term: Term) -> str:
        if kind in LISTS:
            is_raw = term and isinstance(term[0], int) and not isinstance(term[-1], int | Value)
            length, items = term if is_raw else (len(term or ()), term or None)
            if kind == "events" and not is_raw and length > LONG_LIST and not self._is_transient:
                name = self.variable("list", "event_list")
                self.preparations += [
                    f"{name}[{index}] = {self.plain(item)};" for index, item in enumerate(term)
                ]
                return f"{length}, {name}"
            return f"{length}, {self._array(c_type(LISTS[kind]), items)}"
        match kind, term:
            case "on_native", Callback(number):
                return f"on_native, &(void *){{&{self.names[number]}}}, sizeof(void *), 0, NULL, NULL"
            case _, Callback(number):
                return f"{kind}, &{self.names[number]}"
            case _, None:
                return {"argument": "sizeof(cl_mem), &(cl_mem){NULL}"}.get(
                    kind, "NULL" + ", NULL" * kind.startswith("on_")
                )
            case "bool", int():
                return "CL_TRUE" if term else "CL_FALSE"
            case "struct", _:
                types = [c_type for field, _ in term for c_type in c_types(field)]
                members = " ".join(f"{c_type} m{index};" for index, c_type in enumerate(types))
                return f"&(struct {{ {members} }}){{{', '.join(self._argument(*field) for field in term)}}}"
            case "sizes", _:
                return self._array("size_t", term)
            case "properties", _:
                return "(void *)" + self._array("intptr_t", [*term, 0], cast="(intptr_t)")
            case "names", _:
                return self._array("const char *", term or None)
            case "sources", _:
                return f"{len(term)}, {self._array('const char *', term)}, NULL"
            case (("format" | "region"), _):
                struct = "cl_image_format" if kind == "format" else "cl_buffer_region"
                return f"&({struct}){{{', '.join(map(self.plain, term))}}}"
            case "desc", [*sizes, buffer]:
                fields = {
                    **{f"image_{n}": size for n, size in zip(_DESCRIPTION, sizes, strict=True)},
                    "buffer": buffer,
                }
                given = (f".{name} = {self.plain(value)}" for name, value in fields.items() if value)
                return f"&(cl_image_desc){{{', '.join(given)}}}"
            case "color", bytes():
                return self._value(term)[0]
            case "pattern", bytes() | Noise():
                return "{}, {}".format(*self._value(term))
            case "argument", bytes() | Noise():
                return "{1}, {0}".format(*self._value(term))
            case "argument", list([nbytes]):
                return f"{nbytes}, NULL"
            case "argument", _:
                size = f"sizeof {self.plain(term)}"
                return f"{size}, {self._temporary(f'&{self.plain(term)}', size)}"
        return self.plain(term)

    def _array(self, c_type: str, items: list[Term] | None, cast: str = "") -> str:
        if items is None:
            return "NULL"
        spelled = [cast * (self.plain(item) == "platform") + self.plain(item) for item in items or [None]]
        return self._temporary(f"({c_type}[]){{{', '.join(spelled)}}}", f"{len(spelled)} * sizeof({c_type})")

    def plain(self, term: Term) -> str:
        match term:
            case None:
                return "NULL"
            case int():
                return str(int(term))
            case Name(text):
                return text
            case str():
                return (
                    string(term)
                    if len(term) < 60
                    else self._constant("source", term.splitlines(keepends=True))
                )
            case bytes() if len(term) in _SCALARS:
                number = int.from_bytes(term, "little")
                return f"&({_SCALARS[len(term)]}){{{number if number < 1 << 16 else hex(number)}}}"
            case bytes():
                return f"bytes({self._hex(term)})"
            case Noise(nbytes, start):
                return f"value({start}, {nbytes})"
            case Ref(number) if self.names.get(number, "").partition("[")[0] in self.variables:
                return self.names[number]
            case Host(block, offset) if self.names.get(block) in self.variables:
                return self._address(block, offset)
            case Reading(what, number) if number in self.names:
                return f"{self.names[number]}.{what}"
            case Reading("growth"):
                return "bytes_per_round"
            case Reading("clock"):
                return "nanoseconds()"
            case Holds():
                return " && ".join(self._holds(term)) or "1"
            case Value() if term in self._values:
                return self._values[term]
            case Value(number) if number in self._plan.inlined:
                return self.observation(number)
            case Op():
                return self.claim(term, noting=False)
        thing = f"a {term.kind}" if isinstance(term, Opaque) else "something"
        raise Unwritable(f"the check uses {thing} that no recorded call made")

    def _address(self, block: int, offset: int) -> str:
        parts = [self.names[block]]
        if block in self.pitches:
            slice_pitch, slice_bytes, row_pitch, row_bytes = self.pitches[block]
            for pitch, nbytes in (slice_pitch, slice_bytes), (row_pitch, row_bytes):
                count, offset = divmod(offset, nbytes) if nbytes else (0, offset)
                parts += [f"{count} * {pitch}"] * bool(count)
        return " + ".join(parts + [str(offset)] * bool(offset))

    # Data

    def _holds(self, claim: Holds) -> list[str]:
        """Irregular bytes are compared by their checksum, after a few that were seen to be wrong."""
        host, contents, wrong_at = claim
        pieces = describe(contents)
        literal = sum(len(piece) for piece in pieces or () if isinstance(piece, bytes))
        if pieces is not None and len(pieces) <= _MAX_PIECES and literal <= _MAX_LITERAL_BYTES:
            return [f"holds({place}, {data})" for place, data in self.pieces(host, pieces)]
        data = spelled_out(contents or [])
        whole = f"has_checksum({self.plain(host)}, {host.nbytes}, {zlib.crc32(data):#x})"
        if wrong_at is None:
            return [whole]
        window = data[wrong_at : wrong_at + _WINDOW_BYTES]
        return [*self._holds(Holds(Host(host.block, host.offset + wrong_at, len(window)), [window])), whole]

    def pieces(self, host: Host, contents: Contents) -> Iterator[tuple[str, str]]:
        """Yield the address and the `struct data` of each part."""
        offset = host.offset
        for piece in describe(contents) or ():
            match self._computable(piece) if isinstance(piece, bytes) else piece:
                case Noise(nbytes, start, inverted):
                    data = f"{'inverted_noise' if inverted else 'noise'}({start}, {nbytes})"
                case Repeat(nbytes, pattern):
                    data = f"pattern({self._hex(pattern)}, {nbytes})"
                case bytes(literal):
                    data = f"pattern({self._hex(literal)}, {(nbytes := len(literal))})"
            yield self.plain(host._replace(offset=offset)), data
            offset += nbytes

    def _hex(self, data: bytes) -> str:
        return (
            string(data.hex()) if len(data) <= 24 else self._constant("data", textwrap.wrap(data.hex(), 96))
        )

    def _constant(self, stem: str, lines: list[str]) -> str:
        if (literal := long_string(lines)) not in self.constants:
            self._counts[stem] += 1
            self.constants[literal] = f"{stem}_{self._counts[stem]}"
        return self.constants[literal]

    # Claims

    def observation(self, number: int) -> str:
        step = self._plan.observations[number]
        if not isinstance(step, Call):
            return self.plain(step.at)
        arguments = self.arguments(step)
        if step.arguments[-1] == STATUS:
            return f"status_of({arguments[0]})"
        signed = "(cl_int)" * (arguments[-1] == "CL_PROGRAM_BUILD_STATUS")
        return f"{signed}{step.name.removeprefix('cl').replace('Get', 'get', 1)}({', '.join(arguments)})"

    def claim(self, term: Term, noting: bool, outer: str = "") -> str:
        """With `noting`, the program notes each value that it tests, to print it if the claim is false."""
        if not isinstance(term, Op):
            text = self.plain(term)
            if self._is_object(term):
                text = f"(intptr_t){text}"
            if (
                noting
                and isinstance(term, Value | Reading)
                and not text.startswith(("holds(", "has_checksum("))
            ):
                return f"SAW({text})"
            return f"({text})" if outer and (" | " in text or " && " in text) else text
        operands = [self.claim(operand, noting, term.symbol) for operand in term.operands]
        text = f"!{operands[0]}" if term.symbol == "!" else f" {term.symbol} ".join(operands)
        is_clear = not outer or (outer in ("&&", "||") and term.symbol not in ("&&", "||", "&"))
        return text if is_clear or _BINDING.get(term.symbol, 4) > _BINDING.get(outer, 4) >= 4 else f"({text})"

    def _is_object(self, term: Term) -> bool:
        if isinstance(term, Name):
            return term.text in ("device", "platform")
        return (
            term is None
            or isinstance(term, Ref | Host)
            or term == Reading("subject", getattr(term, "number", 0))
        )
