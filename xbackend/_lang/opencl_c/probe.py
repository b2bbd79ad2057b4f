"""Asks the driver about its macros.

No list of ours could keep up with what drivers define, so a small kernel reports them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from . import lexer, standard

# Operators that each compiler answers for itself. `__has_builtin(f)` is asked as `xb__has_builtin__f`.
_FEATURE_TESTS = (
    *("__has_builtin", "__has_attribute", "__has_feature", "__has_extension", "__is_identifier"),
    *("__is_target_arch", "__is_target_os", "__is_target_vendor"),
)
_OPERATORS = (
    *("defined", "__building_module", "_Pragma", "__VA_ARGS__", "__VA_OPT__", "__LINE__", "__FILE__"),
    *(
        "__FILE_NAME__",
        "__BASE_FILE__",
        "__INCLUDE_LEVEL__",
        "__COUNTER__",
        "__DATE__",
        "__TIME__",
        "__TIMESTAMP__",
    ),
)
_POPULAR = """
    cl_khr_fp64 cl_khr_fp16 cl_khr_int64_base_atomics cl_khr_subgroups __opencl_c_fp64
    __cplusplus __clang__ __GNUC__
"""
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


def common() -> frozenset[str]:
    """Return the names that are asked along with any others, so that one probe serves most sources."""
    return standard.macro_names().union(_POPULAR.split())


def can_ask(name: str) -> bool:
    is_operator = (name in _OPERATORS or name.startswith(("__has_", "__is_"))) and name not in _FEATURE_TESTS
    return name.isascii() and name.isidentifier() and not is_operator


def directives(answers: Mapping[str, str | None], version: int) -> str:
    """Return the directives that give libclang the driver's macros."""
    lines = []
    for name, value in sorted(answers.items()):
        if value is not None and _specification_stands(name, value, version):
            continue
        lines.append(f"#undef {name}\n")
        if value is not None and name in _FEATURE_TESTS:
            lines.append(f"#define {name}(name) xb{name}__##name\n")
        elif value is not None:
            lines.append(f"#define {name} {value}\n")
    return "".join(lines)


def _specification_stands(name: str, value: str, version: int) -> bool:
    if value == name:  # it takes arguments, so the answer doesn't show its definition
        return f"#define {name}(" in standard.definitions(version)
    # The specification promises that `#if` can use these. It can't if a driver spells one with a cast.
    return name in standard.INTEGER_LIMITS and any(map(str.isidentifier, lexer.spellings(value)))


def kernel(names: Sequence[str]) -> tuple[str, int]:
    """Return the source of the kernel `xb_probe`, which reports these macros, and its output's size."""
    size = _ROOM * len(names)
    return _KERNEL % ("".join(map(_question, names)), size), size


def answers(names: Sequence[str], output: bytes) -> dict[str, str | None]:
    """Return each macro's expansion from what the kernel wrote, or None for a macro that is undefined."""
    lines = (line.partition("(") for line in output.decode(errors="replace").split("\n"))
    found = {name: value[:-1] for name, _, value in lines}
    return {name: found.get(name) for name in names}


def _question(name: str) -> str:
    """Return the lines that leave the string `name(value)`, or nothing."""
    for test in _FEATURE_TESTS:
        if (feature := name.removeprefix(f"xb{test}__")) != name:
            return f'#if {test}({feature})\n"{name}(1)\\n"\n#else\n"{name}(0)\\n"\n#endif\n'
    # The parentheses keep a value's commas inside one argument.
    value = '"(1)"' if name in _FEATURE_TESTS else f"XB_TEXT(({name}))"
    return f'#ifdef {name}\n"{name}" {value} "\\n"\n#endif\n'
