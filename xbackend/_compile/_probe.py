"""Asks the driver about the macros that a source's conditions test.

No list of ours could keep up with what drivers define, so a small kernel reports them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from ..plugin import Session
from . import _lexer
from ._lexer import DIRECTIVE, IDENTIFIER, Macros

# Asked along with any others, so that one probe serves most sources.
COMMON = frozenset(
    {
        *("cl_khr_fp64", "cl_khr_fp16", "cl_amd_fp64", "cl_khr_int64_base_atomics", "cl_khr_subgroups"),
        *("__OPENCL_VERSION__", "__OPENCL_C_VERSION__", "__ENDIAN_LITTLE__", "__IMAGE_SUPPORT__"),
        *("CL_VERSION_1_1", "CL_VERSION_1_2", "CL_VERSION_2_0", "CL_VERSION_3_0"),
        *("__cplusplus", "__CUDACC__", "__NV_CL_C_VERSION", "__opencl_c_fp64", "FP_FAST_FMA", "FP_FAST_FMAF"),
    }
)

_CONDITIONS = ("if", "elif", "ifdef", "ifndef", "elifdef", "elifndef")
_OPERATOR = re.compile(r"defined$|__has_|__is_|__(LINE|FILE|COUNTER|VA_ARGS|VA_OPT|DATE|TIME)__$|_Pragma$")
_RESERVED = re.compile(r"cl_|CL_VERSION|__opencl|__OPENCL|FP_FAST")
_ROOM = 256  # for one answer
_KERNEL = """
#define XB_TEXT_(x) #x
#define XB_TEXT(x) XB_TEXT_(x)
constant char xb_answers[] = ""
%s;
kernel void xb_probe(global char *xb_out) {
    for (uint xb_i = 0; xb_i < %d; xb_i++) xb_out[xb_i] = xb_i < sizeof xb_answers ? xb_answers[xb_i] : 0;
}
"""


def tested(texts: Iterable[str]) -> set[str]:
    """The names that conditions depend on, and that the driver may be the one to define."""
    masked = "\n".join(_lexer.mask(text) for text in texts if "#" in text)
    used = _lexer.words(" ".join(rest for name, rest in DIRECTIVE.findall(masked) if name in _CONDITIONS))
    if not used:
        return used
    macros = Macros(masked)
    return {
        name
        for name in used | macros.expansion(used)
        if IDENTIFIER.fullmatch(name)
        and name.isascii()
        and not _OPERATOR.match(name)
        and (name not in macros.bodies or _RESERVED.match(name))
    }


def ask(session: Session, names: Sequence[str], options: Sequence[str]) -> dict[str, str | None]:
    """Each macro's expansion; None if it is undefined."""
    # The parentheses keep a value's commas inside one argument.
    lines = "".join(f'#ifdef {name}\n"{name}" XB_TEXT(({name})) "\\n"\n#endif\n' for name in names)
    result = np.zeros(_ROOM * len(names), np.uint8)
    kernel = session.kernel(session.build(_KERNEL % (lines, result.size), options), "xb_probe")
    queue, memory = session.create_queue(), session.allocate(result.size)
    kernel.set_memory(0, memory)
    ran = kernel.launch(queue, (1,), (1,), ())
    events = [ran, session.read(queue, memory, 0, result, [ran])]
    session.flush(queue)
    session.wait(events)
    session.free(memory)
    answers = dict(re.findall(r"(\w+)\((.*)\)\n", result.tobytes().decode(errors="replace")))
    return {name: answers.get(name) for name in names}
