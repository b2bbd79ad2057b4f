"""Splits build options. docs/kernels.md states the syntax, which is the same for a string and a list item."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..._base.errors import ArgumentError

_PART = re.compile(
    r"""(?P<space>\s+) | \\(?P<escaped>") | (?P<character>'(?:\\.|[^\\'])')
      | "(?P<double>(?:\\"|[^"])*+)" | '(?P<single>[^']*)' | (?P<unclosed>["']) | (?P<plain>.)""",
    re.VERBOSE,
)
_WITH_VALUES = ("-I", "-D", "-U")


class Option(NamedTuple):
    flag: str
    """-I, -D or -U. It is empty for any other option, which is all in `value`."""
    value: str


def split(options: object) -> tuple[Option, ...]:
    if isinstance(options, str):
        return _split((options,), is_string=True)
    if options is not None and not isinstance(options, Iterable):
        raise ArgumentError(f"options must be a sequence, not {type(options).__name__}")
    return _split(tuple(map(_item, options or ())), is_string=False)


def _item(item: object) -> str | tuple[str]:
    """Return an item's text. A path comes in a tuple, which marks it as one word."""
    if isinstance(item, os.PathLike):
        return (os.fsdecode(item),)
    if isinstance(item, str | bytes):
        return os.fsdecode(item)
    raise ArgumentError(f"options can't hold {item!r}")


@functools.lru_cache(256)
def _split(items: tuple[str | tuple[str], ...], is_string: bool) -> tuple[Option, ...]:
    found: list[Option] = []
    lacks_value = False
    for item in items:
        for position, (space, word) in enumerate(_words(item, is_string)):
            if lacks_value:
                found[-1], lacks_value = Option(found[-1].flag, word), False
            elif word[:2] in _WITH_VALUES:
                found.append(Option(word[:2], word[2:]))
                lacks_value = len(word) == 2
            elif position and found[-1].flag and not (word[:1] == "-" and word.lstrip("-")[:1].isalpha()):
                found[-1] = Option(found[-1].flag, found[-1].value + space + word)
            elif word.isprintable():
                found.append(Option("", word))
            else:
                raise ArgumentError(f"the option {word!r} has a control character")
    if lacks_value:
        raise ArgumentError(f"the option {found[-1].flag} needs a value")
    return tuple(found)


def _words(item: str | tuple[str], is_string: bool) -> list[tuple[str, str]]:
    """Return each word without its quotes, after the white space that comes before it."""
    if isinstance(item, tuple):
        return [("", item[0])]
    words: list[tuple[str, str]] = []
    for part in _PART.finditer(f" {item}".rstrip()):
        kind = str(part.lastgroup)
        if kind == "unclosed":
            raise ArgumentError(f"can't split the options {item!r}: no closing quotation")
        if kind == "character" and is_string:
            raise ArgumentError(
                f"{part[0]} in the options {item!r} is ambiguous, since a shell would drop its quotes; "
                f'write "{part[0]}" for the character constant, or leave the quotes out'
            )
        if kind == "space":
            words.append((part[0], ""))
        else:
            text = part[kind].replace('\\"', '"') if kind == "double" else part[kind]
            words[-1] = words[-1][0], words[-1][1] + text
    return words
