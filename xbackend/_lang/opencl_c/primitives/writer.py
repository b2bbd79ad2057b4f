"""Puts the user's text and ours together, so that neither changes the other.

Our types and our calls of built-in functions are declared before any text or macro of the user's, under names
that the user's text doesn't have. The rest of our code uses only those names.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from string import Template
from typing import Any, NamedTuple, Protocol

from ...._base.errors import ArgumentError, BuildError
from ...._base.signature import KernelCode
from ...._base.subscripts import Guard, Subscript
from .. import lexer

_RESUME = "#line xb_generated"  # `Writer.source` fills in the number
_HEAD = """
typedef void xb_void; typedef int xb_int; typedef long xb_long; typedef unsigned char xb_byte;
typedef unsigned short xb_ushort; typedef unsigned int xb_uint;
xb_long xb_global_index(void) { return get_global_id(0); }
xb_long xb_group_index(void) { return get_group_id(0); }
xb_long xb_group_count(void) { return get_num_groups(0); }
xb_int xb_local_index(void) { return get_local_id(0); }
xb_long xb_least(xb_long x, xb_long y) { return x < y ? x : y; }
"""
_FUNCTION = """
$inline $result $name($params $more) {
    $body
}
"""


class Parsed(Protocol):
    """A source that libclang has read."""

    def kernel(self, name: str) -> KernelCode: ...

    def error(self, log: str) -> BuildError: ...

    def ask(self, question: str, *arguments: object) -> Any:
        """Return what a function of the module `questions` finds in the syntax tree."""


class Texts(NamedTuple):
    """What elementwise kernels, reductions and scans are all given."""

    label: str
    """What errors call it, such as "scan 'offsets'"."""
    params: str
    preamble: str
    defines: tuple[tuple[str, str], ...]
    parse: Callable[[str], Parsed]


class Writer:
    def __init__(self, texts: Texts, parts: Iterable[str], type_name: str = "") -> None:
        """Read the parameters. `parts` is the rest of the user's text, and may use the type `type_name`."""
        self.texts = texts
        everything = " ".join([texts.params, texts.preamble, repr(texts.defines), type_name, *parts])
        self._prefix = next(p for n in itertools.count() if (p := f"xb{n}_") not in everything)
        self.kernel = self.own("xb_kernel")
        declarations = self.own("xb_void xb_declared($params {}", params=quoted("params", texts.params, ")"))
        if type_name:
            declarations += self.own(
                "typedef $name __kernel xb_void xb_kernel(__global xb_type *xb_out) {}",
                name=quoted("dtype", type_name, f" {self.own('xb_type')};"),
            )
        self.declarations = texts.parse(self.source("", declarations))
        """With a type's name, it has a kernel that takes a pointer to that type."""
        self.names: list[str]
        self.names, params, self._macros, errors = self.declarations.ask(
            "parameters", self.own("xb_declared")
        )
        if errors:
            raise self.declarations.error(errors)
        if not all(self.names) or "i" in self.names:
            raise ArgumentError(f"{texts.label}: each parameter needs a name, and `i` is that of the index")
        self.params = f"\n{params}\n\n{_RESUME}\n," if self.names else ""
        """For the start of a list of parameters. Pointers have their address spaces."""

    def own(self, template: str, /, **values: object) -> str:
        """Our text, in which a name that starts with `xb_` is ours, with a value in place of each `$name`."""
        return Template(template.replace("xb_", self._prefix)).substitute(values)

    def arguments(self, replaced: Mapping[int, str] = {}) -> str:
        """For the start of a call that passes the user's parameters on."""
        return "".join(f"{replaced.get(at, name)}, " for at, name in enumerate(self.names))

    def function(self, result: str, name: str, more: str, body: str, given: str = "i") -> str:
        """A function of the user's parameters and `more`, whose body has the variables named in `given`."""
        text = self.own(
            _FUNCTION,
            inline=self.attribute("always_inline"),
            result=self.own(result),
            name=self.own(name),
            params=self.params,
            more=self.own(more),
            body=body,
        )
        return self._without_macros(given, text)

    def attribute(self, name: str, arguments: str = "") -> str:
        return self._without_macros(name, f"__attribute__(({name}{arguments}))")

    def source(self, head: str, code: str) -> str:
        """`head` comes before the user's macros and preamble, and `code` after them."""
        defines = "".join(f"#define {name} {value}\n" for name, value in self.texts.defines)
        users = quoted("defines", defines) + quoted("preamble", self.texts.preamble)
        lines = f"{_RESUME}{self.own(_HEAD)}{head}{users}{code}\n".split("\n")
        return "\n".join(
            f'#line {number + 1} "<generated>"' if line == _RESUME else line
            for number, line in enumerate(lines, 1)
        )

    def _without_macros(self, names: str, text: str) -> str:
        """A text in which the user's macros of these names have no effect."""
        for name in filter(self._macros.__contains__, names.split()):
            text = f'\n#pragma push_macro("{name}")\n#undef {name}\n{text}\n#pragma pop_macro("{name}")\n'
        return text


def quoted(part: str, text: str, end: str = "") -> str:
    """The user's text, under the name of its part in errors.

    `end` follows its last token on the same line, so that an error about something missing points there too.
    """
    tokens = list(lexer.tokens(text)) if end else []
    if tokens and not any(token.text == "#" for token in tokens):
        text, end = text[: tokens[-1].end] + end, ""
    # The empty line ends any comment or continued line.
    return f'\n#line 1 "<{part}>"\n{text}\n\n{end}\n{_RESUME}\n'


def restored(found: Iterable[Any]) -> tuple[Subscript, ...]:
    """Subscripts that have been through JSON."""
    return tuple(Subscript._make([*each[:-1], Guard(*each[-1])]) for each in found)
