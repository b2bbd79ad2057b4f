"""Splits build options as pyopencl and the drivers do between them.

pyopencl splits one string as a shell would, and joins a list's items with spaces. The driver then splits at
spaces outside double quotes. What they would refuse, an item with a bare space in a path or a value, is taken
as it was meant.
"""

from __future__ import annotations

import os
import re
import shlex
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._base.errors import ArgumentError

_BETWEEN_ITEMS = "\0"
_WORD = re.compile(r"""([\s\0]*+)((?:\\"|'\\?"'|"(?:\\"|[^"])*+"|[^\s\0])+)""")
_QUOTED = re.compile(r"""\\(")|('\\?"')|"((?:\\"|[^"])*+)\"""")
_STRING_DEFINE = re.compile(r'[^="]+=("(?:\\"|[^"\0])*+")')
_OPTION = re.compile(r'"?--?[A-Za-z]')


class Option(NamedTuple):
    flag: str
    """-I, -D or -U; empty for any other option, which is all in `value`."""
    value: str
    as_string: str = ""
    """The text of a define, if it lost quotes that would have made it a C string."""


def split(options: object) -> Iterator[Option]:
    words = deque(_WORD.findall(_BETWEEN_ITEMS.join(_items(options))))
    while words:
        written = words.popleft()[1]
        flag = _unquoted(written)[:2]
        if flag not in ("-I", "-D", "-U"):
            if not (word := _unquoted(written)).isprintable():
                raise ArgumentError(f"the option {word!r} has a control character")
            yield Option("", word)
            continue
        if written != flag:
            written = written.replace(flag, "", 1)
        elif words:
            written = words.popleft()[1]
        else:
            raise ArgumentError(f"the option {flag} needs a value")
        value = _folder(written, words) if flag == "-I" else _value(written, words)
        string = _STRING_DEFINE.fullmatch(written)
        yield Option(flag, value, string[1] if string and value == _unquoted(written) else "")


def _items(options: object) -> list[str]:
    if isinstance(options, str):
        try:
            options = shlex.split(options)
        except ValueError as error:
            raise ArgumentError(f"can't split the options {options!r}: {error}") from None
    if options is None:
        return []
    if not isinstance(options, Iterable):
        raise ArgumentError(f"options must be a sequence, not {type(options).__name__}")
    items = [os.fsdecode(item) if isinstance(item, bytes | os.PathLike) else item for item in options]
    for item in items:
        if not isinstance(item, str) or _BETWEEN_ITEMS in item:
            raise ArgumentError(f"options can't hold {item!r}")
    return items


def _value(written: str, words: deque[tuple[str, str]]) -> str:
    """Take the words after it in its item too, up to the next option."""
    first = written
    while words and _BETWEEN_ITEMS not in words[0][0]:
        if _OPTION.match(words[0][1]) and written.count("(") <= written.count(")"):
            break
        written += "".join(words.popleft())
    return _unquoted(written) if written == first else written


def _folder(written: str, words: deque[tuple[str, str]]) -> str:
    count = next((i for i, (space, _) in enumerate(words) if _BETWEEN_ITEMS in space), len(words))
    whole = written + "".join("".join(words[i]) for i in range(count))
    if os.path.isdir(whole):  # whatever is in its name
        for _ in range(count):
            words.popleft()
        return whole
    folder = _value(written, words)
    return folder[1:-1] if re.fullmatch("'.+'", folder) else folder


def _unquoted(word: str) -> str:
    bare = _QUOTED.sub(lambda found: found[1] or found[2] or found[3].replace('\\"', '"'), word)
    return bare.replace(_BETWEEN_ITEMS, " ")
