"""Has libclang decide a source's includes and conditions, with the driver's macros.

The driver gets the result, and so has no branch left to choose: what it compiles is what the signatures were
read from, and what the cache key covers. It never sees a file's encoding or an awkward path either.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..._base.errors import BuildError
from . import conditions as _conditions
from . import lexer, probe, standard
from .clang import Dialect, Inclusion, Message, Unit
from .flatten import Flattening, OutOfStep, framed, has_decisions
from .headers import Headers, own_includes
from .macros import Macros
from .source import Source

Ask: TypeAlias = Callable[[set[str], Callable[[], Iterable[str]]], Mapping[str, str | None]]
"""Gives the driver's macros of those names. The function lists more that are worth learning on the way."""

_KEYWORDS = {"__kernel", "__global", "__local", "__constant", "__private", "__attribute__"}
_DEPTH_LIMIT = 190  # clang gives up at 200


class Preprocessed(NamedTuple):
    text: str
    dialect: Dialect
    files: dict[str, str | None]
    """As in `ParsedSource`."""
    lasting: bool
    """Nothing but `files` can change it. libclang doesn't tell where `__has_include` has looked."""


def preprocess(source: Source, ask: Ask, macro_prefixes: tuple[str, ...]) -> Preprocessed:
    """Parse in rounds. Each but the last comes upon a new header, or a name to ask the driver about."""
    defines = "".join(f"#define {name} {value}\n" for name, value in source.defines)
    text = f'#line 1 "<defines>"\n{defines}#line 1 {lexer.quote(source.name)}\n{source.text}\n\n'
    version, masked = standard.version(source.options), lexer.mask(text)
    if _is_settled(masked, version):
        dialect = _with_optional_types(text, lexer.words(masked), Dialect(source.options, ""))
        return Preprocessed(text, dialect, {}, lasting=True)
    main, users_text, first = framed(text), text, set[str]()
    # A folder that can't exist keeps the working directory out of the search.
    name = os.path.join(os.path.dirname(source.path) or os.devnull, "<source>")
    headers = Headers(source.include_dirs)
    headers.foresee(source.text, source.path)
    answers: dict[str, str | None] = {}
    while True:
        dialect = Dialect(source.options, probe.directives(answers, version))
        texts = {path: framed(text) for path, text in headers.texts.items()}
        unit = Unit(
            main,
            dialect,
            name=name,
            headers=texts,
            include_dirs=source.include_dirs,
            bodies=False,
            traced=True,
        )
        inclusions, messages = unit.inclusions(), unit.messages()
        cycle = _load(inclusions, headers, source)
        # Our own headers go ahead of the user's text, where none of its macros can reach them.
        if new := own_includes(each.path for each in inclusions) - first:
            first |= new
            main = framed("".join(sorted(first)) + users_text)
            continue
        if len(headers.texts) > len(texts):
            continue
        flattening = Flattening(unit, texts, inclusions, _conditions.Conditions(macro_prefixes))
        try:
            text = flattening.run()
        except OutOfStep:
            text = ""
        words = lexer.words(lexer.mask(text))
        questions = _questions(flattening, messages, words, version) - answers.keys()
        if not questions:
            break
        answers.update(
            ask(questions, lambda: _conditions.mentioned("\n".join([users_text, *headers.texts.values()])))
        )
    if cycle:
        raise BuildError(f"include cycle: {cycle}; add an include guard")
    _check([each for each in messages if each.is_error], flattening, source, is_whole=bool(text))
    if "__COUNTER__" in words & flattening.conditions.words or (inclusions and "__INCLUDE_LEVEL__" in words):
        raise BuildError(
            f"could not preprocess {source.name}: includes and conditions are decided before the driver sees "
            "the code, so __INCLUDE_LEVEL__ can be only in conditions, and __COUNTER__ can't be in both"
        )
    lasting = not any("__has_include" in word for word in words | flattening.conditions.words)
    return Preprocessed(text, _with_optional_types(text, words, dialect), headers.files, lasting)


def _is_settled(masked: str, version: int) -> bool:
    """Return whether there is plainly nothing to decide or to ask, which saves a parse."""
    if has_decisions(masked) or not masked.endswith("\n"):  # a comment never ends
        return False
    macros, words = Macros(masked), lexer.words(masked)
    unknown = [
        name
        for name in words - macros.bodies.keys() - _KEYWORDS
        if name.startswith(("_", "cl_")) or (name[0].isupper() and name[:2].isupper() and len(name) > 1)
        if f"#define {name} " not in standard.definitions(version)
    ]
    return not (unknown or macros.pasting or standard.left_open(words, version))


def _load(inclusions: Sequence[Inclusion], headers: Headers, source: Source) -> str:
    """Load the headers that were entered. Return their cycle, if there is one."""
    stack, seen = [source.path], set()
    for inclusion in inclusions:
        del stack[inclusion.depth :]
        if (step := (inclusion.path, stack[-1])) not in seen:
            seen.add(step)
            headers.add(*step)
        stack.append(inclusion.path)
        if len(stack) > _DEPTH_LIMIT:
            return _cycle(stack[1:])
    return ""


def _cycle(paths: list[str]) -> str:
    paths = [os.path.realpath(path) for path in paths]
    earlier = paths[-2::-1]
    length = earlier.index(paths[-1]) + 1 if paths[-1] in earlier else len(earlier)
    first = min(paths.index(path) for path in paths[-length:])
    return " -> ".join(paths[first : first + length + 1])


def _questions(
    flattening: Flattening, messages: Sequence[Message], words: set[str], version: int
) -> set[str]:
    """Return the names to ask the driver about: those in conditions, and those that declarations lack."""
    unknown = {each.unknown_name for each in messages}
    names = flattening.conditions.open_names | (unknown - standard.optional_types(version).keys())
    return set(filter(probe.can_ask, names | standard.left_open(words, version)))


def _check(errors: Sequence[Message], flattening: Flattening, source: Source, is_whole: bool) -> None:
    """Raise the errors that the driver will have no chance to find."""
    for error in errors:
        if "' file not found" in error.text or "cannot open file" in error.text:
            searched = ", ".join(dict.fromkeys(source.include_dirs)) or "no folder"
            advice = (
                "that header comes with the package pyopencl; any backend finds it once that is installed"
                if error.text.startswith("'pyopencl-")
                else "pass more in include_dirs"
            )
            raise BuildError(f"{error}\nsearched {searched}; {advice}", str(error))
    hidden = [
        each for each in errors if "unterminated /*" in each.text or flattening.hides(each.path, each.offset)
    ]
    if hidden or not is_whole:
        log = "\n".join(map(str, (hidden or errors)[:20])) or "its directives could not be followed"
        raise BuildError(f"could not preprocess {source.name}:\n{log}", log)


def _with_optional_types(text: str, words: set[str], dialect: Dialect) -> Dialect:
    """Declare the optional types that the source uses and does not declare itself."""
    optional = standard.optional_types(standard.version(dialect.options))
    if not (used := words & optional.keys()):
        return dialect
    declared = {cursor.spelling for *_, cursor in Unit(text, dialect, bodies=False).declarations()}
    types = "".join(optional[name] for name in sorted(used - declared))
    return dialect._replace(driver_macros=f"{dialect.driver_macros}{types}\n")
