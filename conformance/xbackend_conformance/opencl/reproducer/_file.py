"""Puts a reproducer together: what it is about, the helpers that it uses, its data and its steps."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from xbackend.testing import one_line
from xbackend_conformance.record import Case
from xbackend_conformance.record.steps import MAIN, SET_UP

from .._constants import DECLARED
from .._prototypes import PROTOTYPES, c_name, is_extension
from ._loops import fold
from ._plan import Plan
from ._statements import Statements
from ._terms import Terms, c_type, c_types
from ._text import WIDTH, block, comment, string

PROGRAM_MARK = "// The program"
"""The line between the preamble and what is particular to the fault."""

_MAX_MESSAGE_LINES = 60
_REPEAT_SECONDS = 20
_ENDINGS: dict[str, tuple[str, list[str]]] = {
    "": ("cl_int", []),
    "enqueued": ("cl_int", ["cl_event *"]),
    "info": ("cl_int", ["size_t", "void *", "size_t *"]),
}
"""For what a function gives, its return type and its last parameters."""
_GETTER = """static long long {getter}({parameters}) {{
    cl_long answer = 0;
    CHECK({function}({names}, sizeof answer, &answer, NULL));
    return answer;
}}"""


def source_file(case: Case) -> str:
    plan = Plan(case.entries, case.outcome, repeats=case.attempts > 1)
    terms = Terms(plan)
    statements = Statements(plan, terms)
    actors = {actor: terms.names[actor] for actor in plan.actors if actor != MAIN}
    functions = {actor: f"in_{name}" for actor, name in actors.items() if statements.bodies[actor]}
    types = dict(terms.variables)
    for actor, name in actors.items():
        types[name] = "struct thread" if actor in statements.threads else "struct callback"
    with_steps = {actors[actor]: function for actor, function in functions.items()}
    bodies = {
        name: statements.bodies[a] for a, name in {**functions, SET_UP: "set_up", MAIN: "steps"}.items()
    }
    if plan.repeats:
        bodies["steps"][:0] = _resets(types, with_steps)
    arrays = _fold(bodies, types, set(with_steps)) if plan.is_long else {}
    code = "\n\n".join(
        "\n".join([f"static void {name}(void) {{", *block(body), "}"])
        if body
        else f"static void {name}(void) {{}}"
        for name, body in bodies.items()
    )
    constants = [f"static const char {name}[] ={literal};" for literal, name in terms.constants.items()]
    program = "\n\n".join(filter(None, [*constants, _declarations(types, arrays, with_steps), code]))
    getters = list(_getters(code))
    includes, *helpers, main = Path(__file__).with_name("helpers.c").read_text(encoding="utf-8").split("\n\n")
    extensions = "\n".join(_extensions("\n".join([*getters, program])))
    needed = _needed(helpers, "\n".join([extensions, *getters, program, main]))
    preamble = [_introduction(case), includes, _settings(case), *needed, extensions, *getters, main.rstrip()]
    return "\n\n".join([*filter(None, preamble), PROGRAM_MARK, program]) + "\n"


def _introduction(case: Case) -> str:
    told = "\n".join(case.message.split("\n")[:_MAX_MESSAGE_LINES])
    name, (shown, runs) = shlex.quote(f"{case.id}.c"), case.frequency
    paragraphs = [
        f"{case.id}\n{case.rule}",
        "\n".join([case.clause, *case.links]),
        f"Seen as a {case.outcome} on {case.device}\n{told}",
        *[f"It shows only sometimes: it did in {shown} of {runs} runs."] * (shown < runs),
        f"    cc {name} -lOpenCL -lpthread && ./a.out",
        "It takes the first device, or with an argument the first whose name or platform's name contains "
        "that. It ends with 0 if the driver behaves, 1 if not, 2 if some other call fails, and 3 after "
        "TIME_LIMIT seconds with no progress. The calls that matter are in steps(), at the end of the file, "
        "which runs ATTEMPTS times or for REPEAT_SECONDS.",
    ]
    return "\n".join(comment("\n\n".join(paragraphs)))


def _settings(case: Case) -> str:
    limit = min(max(case.timeout / 3, 5), 1e6)
    values = {"TIME_LIMIT": f"{limit:.0f}", "ATTEMPTS": case.attempts, "REPEAT_SECONDS": _REPEAT_SECONDS}
    settings = [f"#ifndef {name}\n#define {name} {value}\n#endif" for name, value in values.items()]
    return "\n".join(
        [*settings, f"static const char rule[] = {string(one_line(f'{case.id}: {case.rule}'))};"]
    )


def _needed(helpers: list[str], user: str) -> list[str]:
    """Return the helpers that the code uses. Each is a paragraph, and may use those before it."""
    needed: list[str] = []
    used = _identifiers(user)
    for helper in reversed(helpers):
        code = re.sub(r"(?m)^(//| |}).*", "", helper)
        defined = re.findall(
            r"(?m)^(?:#define |struct |(?:static|typedef) [^=(;\[\n]*?)(\w+)(?: ?[=(;\[{])", code
        )
        if used.intersection(defined):
            needed.insert(0, helper)
            used |= _identifiers(helper)
    return needed


def _identifiers(code: str) -> set[str]:
    return set(re.findall(r"(?<![.>])\b\w+", re.sub(r'"(?:\\.|[^"\\\n])*"|//.*', " ", code)))


def _getters(user: str) -> Iterator[str]:
    used = _identifiers(user)
    for function, (kinds, _) in PROTOTYPES.items():
        if (getter := function.replace("clGet", "get")) != function and getter in used:
            names = ["name" if kind == "uint" else f"the_{kind}" for kind in kinds]
            parameters = ", ".join(f"{c_type(kind)} {name}" for kind, name in zip(kinds, names, strict=True))
            yield _GETTER.format(
                getter=getter, parameters=parameters, function=function, names=", ".join(names)
            )


def _extensions(user: str) -> Iterator[str]:
    """Define the constants and extension functions that are used, so that any version of the header does."""
    used = _identifiers(user)
    for name, value in DECLARED.items():
        if f"CL_{name}" in used:
            yield f"#ifndef CL_{name}\n#define CL_{name} {value if value < 16 else hex(value)}\n#endif"
    for name, (kinds, gives) in PROTOTYPES.items():
        if name in used and is_extension(name):
            types = [c_type for kind in kinds for c_type in c_types(kind)]
            returns, more = _ENDINGS.get(gives, ("void *", ["cl_int *"]))
            pointer = f"{returns} (*)({', '.join(types + more)})"
            yield f"#define {name} (({pointer})extension({string(c_name(name))}))"
        elif name in used and name != c_name(name):
            yield f"#define {name} {c_name(name)}"


def _resets(types: dict[str, str], with_steps: dict[str, str]) -> Iterator[str]:
    """Yield the statements that undo what an earlier attempt has noted about threads and callbacks."""
    for name, kind in types.items():
        if kind == "atomic_int":
            yield f"{name} = 0;"
        elif kind.startswith("struct "):
            yield f"{name} = ({kind}){{{f'.steps = {with_steps[name]}' if name in with_steps else 0}}};"


def _fold(bodies: dict[str, list[str]], types: dict[str, str], single: set[str]) -> dict[str, int]:
    """Put loops into the bodies. Return the length of each array that now stands for numbered variables."""
    members = defaultdict(list)
    for name in types:
        members[name.rpartition("_")[0]].append(name)
    stems = [
        stem
        for stem, names in members.items()
        if len({types[n] for n in names}) == 1 and single.isdisjoint(names)
    ]

    def replace(pattern: str, chosen: list[str], spelling: str) -> None:
        found = re.compile(rf""""(?:\\.|[^"\\])*"|\b({"|".join(chosen) or "(?!)"}){pattern}""")
        for body in bodies.values():
            body[:] = [
                found.sub(lambda m: spelling.format(*m.groups()) if m[1] else m[0], text) for text in body
            ]

    replace(r"_(\d+)\b", stems, "{}[{}]")
    for body in bodies.values():
        body[:] = fold(body)
    indexed = set(
        re.findall(r"\b(\w+)\[(?!\d+\])", "\n".join(text for body in bodies.values() for text in body))
    )
    replace(r"\[(\d+)\]", [stem for stem in stems if stem not in indexed], "{}_{}")
    replace(r"\[", [stem for stem in stems if stem in indexed], "{}_[")  # libc has a `read` and a `write`
    return {
        stem: 1 + max(int(n.rpartition("_")[2]) for n in members[stem]) for stem in stems if stem in indexed
    }


def _declarations(types: dict[str, str], arrays: dict[str, int], with_steps: dict[str, str]) -> str:
    by_type: dict[str, dict[str, None]] = defaultdict(dict)
    for name, kind in types.items():
        stem = name.rpartition("_")[0]
        declarator = f"{stem}_[{arrays[stem]}]" if stem in arrays else name
        declarator += f" = {{.steps = {with_steps[name]}}}" if name in with_steps else ""
        by_type[kind.removesuffix(" *")]["*" * kind.endswith("*") + declarator] = None
    lines = [f"static void {', '.join(f'{name}(void)' for name in with_steps.values())};"] * bool(with_steps)
    lines += [f"static {kind} {', '.join(names)};" for kind, names in by_type.items()]
    return "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in lines)
