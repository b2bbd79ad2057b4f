"""Makes OpenCL's `printf` of CUDA's, which has no vector formats and returns another value.

The compiler stores a call's arguments in a block, each aligned to its size, and calls `vprintf`. That call
is sent to a function that knows the program's vector formats by their addresses. For one of those, it stores
each component as an argument of its own, and passes on a format with a conversion for each.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from xbackend import BuildError

FUNCTION = "__xb_printf"

_MOST_VALUES = 32  # CUDA prints the conversions after these as they are written
_STRING = re.compile(r"\.global\s+\.align\s+\d+\s+\.b8\s+([\w$]+)\[\d+\]\s*=\s*\{([\d,\s]*)\}")
_CONVERSION = re.compile(
    r"%%|%(?P<style>[-+ #0]*\d*(?:\.\d*)?)(?:v(?P<lanes>16|[2348]))?"
    r"(?P<length>hh|hl|h|ll|[lz]|)(?P<letter>.?)",
    re.DOTALL,
)
_VECTOR_STORE = re.compile(
    r"""(?P<operation>(?:@\S+\s+)?\bst(?:\.local)?) \.v\d \.(?P<type>[bsuf](?P<bits>\d+)) \s+
        \[(?P<base>%\w+)(?:\+(?P<offset>-?\d+))?\], \s* \{(?P<values>[^}]*)\};""",
    re.VERBOSE,
)
_BITS = {"hh": 8, "h": 16, "hl": 32, "": 32, "l": 64, "ll": 64, "z": 64}
_INTEGERS, _FLOATS, _POINTERS = frozenset("cdiouxX"), frozenset("aAeEfFgG"), frozenset("ps")


class Value(NamedTuple):
    """A scalar argument or a vector's component."""

    offset: int
    """Where the compiler has stored it."""
    kind: str
    """PTX's letter for its type: "s", "u" or "f"."""
    bits: int


def expand(text: str) -> tuple[str, list[Value]]:
    """Return a format in CUDA's terms, and the values that it prints."""
    values: list[Value] = []
    unknown: list[str] = []
    end = 0

    def convert(found: re.Match[str]) -> str:
        nonlocal end
        letter, lanes = found["letter"], int(found["lanes"] or 1)
        if letter not in _INTEGERS | _FLOATS | _POINTERS:
            unknown.extend([found[0]] * (letter is not None))
            return found[0]
        kind = "f" if letter in _FLOATS else "s" if letter in "di" else "u"
        is_wide = letter in _POINTERS or (kind == "f" and lanes == 1)
        bits = 64 if is_wide else _BITS[found["length"]]
        room = max(bits // 8, 4) if lanes == 1 else bits // 8 * (lanes + (lanes == 3))
        start = _aligned(end, room)
        values.extend(Value(start + lane * bits // 8, kind, bits) for lane in range(lanes))
        end = start + room
        length = "ll" * (letter in _INTEGERS and bits == 64)
        return ",".join([f"%{found['style']}{length}{letter.replace('F', 'f')}"] * lanes)

    expanded = _CONVERSION.sub(convert, text)
    if len(values) > _MOST_VALUES:
        raise _refusal(text, f"has {len(values)} values, and CUDA prints at most {_MOST_VALUES} in one call")
    if unknown and expanded != text:
        raise _refusal(text, f"has {unknown[0]!r}, which is no conversion of OpenCL C's")
    return expanded, values


def rewrite(ptx: str) -> tuple[str, str]:
    """Return PTX that calls `FUNCTION` to print, and the definition that must follow it."""
    ptx, calls = re.subn(r"(?<![\w$])vprintf(?![\w$])", FUNCTION, ptx)
    if not calls:
        return ptx, ""
    # The compiler aligns the block to only 8 bytes, and then stores 16 at once, which would fault.
    return _VECTOR_STORE.sub(_scalar_stores, ptx), _definition(ptx)


def _scalar_stores(store: re.Match[str]) -> str:
    start, size = int(store["offset"] or 0), int(store["bits"]) // 8
    return " ".join(
        f"{store['operation']}.{store['type']} [{store['base']}+{start + lane * size}], {value.strip()};"
        for lane, value in enumerate(store["values"].split(","))
    )


def _definition(ptx: str) -> str:
    strings, cases = [], []
    for number, (name, listed) in enumerate(_STRING.findall(ptx)):
        text = bytes(map(int, listed.split(","))).partition(b"\0")[0].decode("latin-1")
        expanded, values = expand(text)
        if expanded != text:
            codes = ", ".join(map(str, [*expanded.encode("latin-1"), 0]))
            strings.append(f".global .align 1 .b8 __xb_format{number}[] = {{{codes}}};")
            cases += _case(number, name, values)
    return _DEFINITION.format(
        function=FUNCTION, room=8 * _MOST_VALUES, strings="\n".join(strings), cases="\n    ".join(cases)
    )


def _case(number: int, name: str, values: list[Value]) -> list[str]:
    """Return the instructions that replace the format and the arguments if the format is `name`."""
    lines = [
        f"cvta.global.u64 %known, {name};",
        "setp.ne.u64 %differs, %format, %known;",
        f"@%differs bra NOT_{number};",
    ]
    end = 0
    for offset, kind, bits in values:
        size = 8 if kind == "f" or bits == 64 else 4
        end = _aligned(end, size) + size
        if kind == "f" and bits in (16, 32):
            lines.append(f"ld.b{bits} %b{bits}, [%arguments+{offset}]; cvt.f64.f{bits} %b64, %b{bits};")
        else:
            lines.append(f"ld.{kind.replace('f', 'u')}{bits} %b{8 * size}, [%arguments+{offset}];")
        lines.append(f"st.local.b{8 * size} [__xb_values+{end - size}], %b{8 * size};")
    return [
        *lines,
        f"cvta.global.u64 %format, __xb_format{number};",
        "cvta.local.u64 %arguments, __xb_values;",
        f"NOT_{number}:",
    ]


def _aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment


def _refusal(text: str, reason: str) -> BuildError:
    message = f"the printf format {text!r} {reason}"
    return BuildError(message, f"error: {message}")


_DEFINITION = """
.extern .func (.param .b32 result) vprintf(.param .b64 format, .param .b64 arguments);
{strings}
.func (.param .b32 __xb_result) {function}(.param .b64 __xb_format, .param .b64 __xb_arguments)
{{
    .local .align 8 .b8 __xb_values[{room}];
    .reg .b64 %format, %arguments, %known, %b64;
    .reg .b32 %b32;
    .reg .b16 %b16;
    .reg .pred %differs;
    ld.param.b64 %format, [__xb_format];
    ld.param.b64 %arguments, [__xb_arguments];
    {cases}
    {{
    .param .b64 format; st.param.b64 [format], %format;
    .param .b64 arguments; st.param.b64 [arguments], %arguments;
    .param .b32 count;
    call (count), vprintf, (format, arguments);
    ld.param.b32 %b32, [count];
    }}
    shr.s32 %b32, %b32, 31;  // 0 for success, and -1 for failure
    st.param.b32 [__xb_result], %b32;
    ret;
}}
"""
