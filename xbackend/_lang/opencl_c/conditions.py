"""Finds the names that a source's conditions depend on, and that the driver may be the one to define."""

from __future__ import annotations

from . import lexer, standard
from .lexer import Directive
from .macros import Macros

CONDITIONS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")

_HEADER_GUARDS = ("_h", "_hpp", "_cl", "_included")
_PASTED_WORDS = 32  # of more, the pairs would be too many to ask


class Conditions:
    """Collects names from the directives that take effect, which it must be shown in order."""

    def __init__(self, prefixes: tuple[str, ...]) -> None:
        """`prefixes` start the names of the driver's own macros."""
        self._prefixes = ("_", "CL_", "CLK_", *prefixes)
        self.open_names: set[str] = set()
        self.words: set[str] = set()
        """Every word that the conditions may expand to."""
        self._presumed: set[str] = set()
        self._macros = Macros()
        self._settled: set[str] = set()

    def note(self, text: str, masked: str, directive: Directive, end: int) -> None:
        """Take in a directive. If it starts a range that is skipped, `end` is the end of that range."""
        kind = directive.name
        if kind in ("define", "undef"):
            self._settled.add(directive.subject)
            if kind == "define":
                self._macros.define(directive)
        elif (kind, directive.subject) == ("pragma", "push_macro"):  # the driver's macro may come back
            saved = lexer.follows(lexer.spellings(text[directive.start : directive.end]), "(", 1)
            self.open_names |= {each.strip('"') for each in saved} - self._settled
        elif (name := _defaulted(masked, directive)) and not self._is_like_a_drivers(name):
            self._presumed |= {name} - self._settled
        elif kind in CONDITIONS:
            self._test(directive.rest, expanded=not kind.endswith("def"))
        for skipped in lexer.directives(masked, directive.end, end):
            if skipped.name.startswith("elif"):
                self._test(skipped.rest, expanded=skipped.name == "elif")

    def safeguards(self) -> str:
        """Return directives that stop the build if the driver has a macro that it was presumed to lack."""
        return "".join(
            f'#line 1 "<defaults>"\n#ifdef {name}\n#error "the driver defines {name} too; '
            f'#undef it first, or give its #ifndef an #else"\n#endif\n'
            for name in sorted(self._presumed - self.open_names)
            if not _is_header_guard(name)
        )

    def _is_like_a_drivers(self, name: str) -> bool:
        """Asking the driver costs a build, so any other default is presumed to be the source's own."""
        is_reserved = name.startswith(self._prefixes) or name[0].islower()  # as built-in functions are
        return name in standard.macro_names() or (is_reserved and not _is_header_guard(name))

    def _test(self, condition: str, expanded: bool) -> None:
        words = lexer.words(_without_headers(condition))
        brought = self._macros.expansion(words) if expanded else set()
        words |= brought
        # libclang warns of any other undefined name that pasting makes.
        if "defined" in brought and words & self._macros.pasting and len(words) <= _PASTED_WORDS:
            words |= {left + right for left in words for right in words}
        self.words |= words
        self.open_names |= words - self._settled


def mentioned(text: str) -> set[str]:
    """Return the words of all conditions, whether or not they are reached."""
    directives = lexer.directives(lexer.mask(text))
    return lexer.words(" ".join(each.rest for each in directives if each.name in CONDITIONS))


def _without_headers(condition: str) -> str:
    """Leave out the `<file>` of each `__has_include(<file>)`, whose words are not macros."""
    first, *others = " ".join(lexer.spellings(condition)).split("( <")
    return " ".join([first, *(each.partition(">")[2] for each in others)])


def _is_header_guard(name: str) -> bool:
    return name.rstrip("_").lower().endswith(_HEADER_GUARDS)


def _defaulted(masked: str, condition: Directive) -> str | None:
    """Return the name that a condition tests, if it only supplies that macro when it is missing."""
    match [condition.name, *(each for each in lexer.spellings(condition.rest) if each not in "()")]:
        case ["ifndef", name] | ["if", "!", "defined", name]:
            following, depth = lexer.directives(masked, condition.end), 0
        case _:
            return None
    if (first := next(following, None)) is None or (first.name, first.subject) != ("define", name):
        return None
    for directive in following:
        if not depth and directive.name.startswith(("el", "endif")):
            return name if directive.name == "endif" else None
        depth += directive.name.startswith("if") - (directive.name == "endif")
    return None
