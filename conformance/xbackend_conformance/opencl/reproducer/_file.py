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
from xbackend_conformance.record.steps import MAIN

from .._constants import DECLARED
from .._prototypes import PROTOTYPES, c_name, is_extension
from ._plan import Plan
from ._statements import Statements
from ._terms import Terms, c_type, c_types
from ._text import WIDTH, comment, statement, string

_MAX_MESSAGE_LINES = 60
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
    plan = Plan(case.entries, case.outcome)
    terms = Terms(plan)
    functions = "\n\n".join(_functions(plan, terms, Statements(plan, terms)))
    program = "\n\n".join([*_getters(functions), *_declarations(terms), functions])
    program = "\n\n".join(filter(None, ["\n".join(_extensions(program)), program]))
    includes, *helpers, main = Path(__file__).with_name("helpers.c").read_text(encoding="utf-8").split("\n\n")
    needed = _needed(helpers, program + main)
    return "\n\n".join([_introduction(case), includes, _settings(case), *needed, program, main])


def _introduction(case: Case) -> str:
    told = "\n".join(case.message.split("\n")[:_MAX_MESSAGE_LINES])
    name = shlex.quote(f"{case.id}.c")
    paragraphs = [
        f"{case.id}\n{case.rule}",
        "\n".join([case.clause, *case.links]),
        f"Seen as a {case.outcome} on {case.device}\n{told}",
        f"    cc {name} -lOpenCL -lpthread && ./a.out",
        "It takes the first device, or with an argument the first whose name or platform's name contains "
        "that. It ends with 0 if the driver behaves, 1 if not, 2 if some other call fails, and 3 after "
        "TIME_LIMIT seconds with no progress. `xbackend conformance` wrote it from the calls that its check "
        "made: they are in steps(), near the end.",
    ]
    return "\n".join(comment("\n\n".join(paragraphs)))


def _settings(case: Case) -> str:
    limit = min(max(case.timeout / 3, 5), 1e6)
    rule = string(one_line(f"{case.id}: {case.rule}"))
    return f"#ifndef TIME_LIMIT\n#define TIME_LIMIT {limit:.0f}\n#endif\nstatic const char rule[] = {rule};"


def _needed(helpers: list[str], user: str) -> list[str]:
    """A helper is a paragraph, which may use those before it."""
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


def _declarations(terms: Terms) -> Iterator[str]:
    yield from (f"static const char {name}[] ={literal};" for literal, name in terms.constants.items())
    by_type = defaultdict(list)
    for name, kind in terms.variables.items():
        by_type[kind.removesuffix(" *")].append("*" * kind.endswith("*") + name)
    lines = (f"static {kind} {', '.join(names)};" for kind, names in by_type.items())
    yield "\n".join(textwrap.fill(line, WIDTH, subsequent_indent="    ") for line in lines)


def _functions(plan: Plan, terms: Terms, statements: Statements) -> Iterator[str]:
    others = {actor: terms.names[actor] for actor in plan.actors if actor != MAIN}
    busy = {actor: f"in_{name}" for actor, name in others.items() if statements.bodies[actor]}
    records = [f"static void {function}(void);" for function in busy.values()]
    for actor, name in others.items():
        kind = "thread" if actor in statements.threads else "callback"
        records.append(
            f"static struct {kind} {name}{f' = {{.steps = {busy[actor]}}}' if actor in busy else ''};"
        )
    if records:
        yield "\n".join(records)
    for actor, function in {**busy, MAIN: "steps"}.items():
        yield "\n".join([f"static void {function}(void) {{", *map(statement, statements.bodies[actor]), "}"])
