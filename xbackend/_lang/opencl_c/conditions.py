"""Finds the names that a source's conditions depend on, and that the driver may be the one to define."""

from __future__ import annotations

import re

from . import lexer, standard
from .lexer import DIRECTIVE, Macros

CONDITIONS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")

# Reserved names, built-in functions, and what clang's and PoCL's headers leave defined.
_LIKE_A_DRIVERS = re.compile(
    r"_[A-Z_]|[a-z]|(CLK?|POCL|LLVM|CLANG|IMG|INTEL|NV|AMD)_|(MAX_WORK_DIM|INTTYPE)$"
)
_HEADER_GUARD = re.compile(r"(?i)\w+_(h|hpp|cl|included)_*")
_IF_UNDEFINED = re.compile(r"ifndef\s+(\w+)\s*|if\s*!\s*defined[\s(]+(\w+)[\s)]*")
_PUSH = re.compile(r'\s*push_macro\s*\(\s*"(\w+)"')
_PASTED_WORDS = 32  # of more, the pairs would be too many to ask


class Conditions:
    """It is shown each directive that takes effect, in order."""

    def __init__(self) -> None:
        self.open_names: set[str] = set()
        self.words: set[str] = set()
        """All that the conditions may expand to."""
        self._presumed: set[str] = set()
        self._macros = Macros()
        self._settled: set[str] = set()

    def note(self, text: str, masked: str, directive: re.Match[str], end: int) -> None:
        """If the directive starts a range that is skipped, `end` is the end of that."""
        kind, rest = directive.groups()
        if kind in ("define", "undef"):
            self._settled.update(re.findall(r"^\s*(\w+)", rest))
            if kind == "define":
                self._macros.define(rest)
        elif kind == "pragma" and (saved := _PUSH.match(text, directive.start(2))):
            self.open_names |= {saved[1]} - self._settled  # the driver's may come back
        elif kind in CONDITIONS and (name := _defaulted(masked, directive)):
            self._presumed |= {name} - self._settled
        elif kind in CONDITIONS:
            self._test(rest, expanded=not kind.endswith("def"))
        for kind, rest in DIRECTIVE.findall(masked, directive.end(), end):
            if kind.startswith("elif"):
                self._test(rest, expanded=kind == "elif")

    def safeguards(self) -> str:
        """Directives that stop a driver which defines a name that it was not worth a probe to ask about."""
        return "".join(
            f'#line 1 "<defaults>"\n#ifdef {name}\n#error "the driver defines {name} too; '
            f'#undef it first, or give its #ifndef an #else"\n#endif\n'
            for name in sorted(self._presumed - self.open_names)
            if not _HEADER_GUARD.fullmatch(name)
        )

    def _test(self, condition: str, expanded: bool) -> None:
        words = lexer.words(re.sub(r"<[\w./-]+>", "", condition))
        brought = self._macros.expansion(words) if expanded else set()
        words |= brought
        # libclang warns of any other undefined name that pasting makes.
        if "defined" in brought and words & self._macros.pasting and len(words) <= _PASTED_WORDS:
            words |= {left + right for left in words for right in words}
        self.words |= words
        self.open_names |= words - self._settled


def mentioned(text: str) -> set[str]:
    """The words of all conditions, whether or not they are reached."""
    directives = DIRECTIVE.findall(lexer.mask(text))
    return lexer.words(" ".join(rest for kind, rest in directives if kind in CONDITIONS))


def _defaulted(masked: str, condition: re.Match[str]) -> str | None:
    """The name, if this is an include guard or a default, and the name is not like a driver's."""
    tested = _IF_UNDEFINED.fullmatch("".join(condition.groups()))
    if tested is None:
        return None
    name = tested[1] or tested[2]
    if name in standard.macro_names() or (_LIKE_A_DRIVERS.match(name) and not _HEADER_GUARD.fullmatch(name)):
        return None
    following = DIRECTIVE.finditer(masked, condition.end())
    first = next(following, None)
    if first is None or first[1] != "define" or not re.match(rf"\s*{name}\b", first[2]):
        return None
    depth = 0
    for directive in following:
        if not depth and directive[1].startswith(("el", "endif")):
            return name if directive[1] == "endif" else None
        depth += directive[1].startswith("if") - (directive[1] == "endif")
    return None
