"""Folds runs of C statements that differ only in their numbers into loops, which make the same calls."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xbackend_conformance.record import PERIOD

_TOKEN = re.compile(r'("(?:\\.|[^"\\])*"|(?<![\w.])(?:0x[0-9a-f]+|\d+)(?![\w.]))')
_COUNTERS = "ijklmn"
_MAX_PERIOD = 200
_MIN_SAVING = 3
"""Fewer statements than this are easier to read written out."""
_LINE = 60
"""The characters of a table that are as much to read as a statement."""


class _Statement(NamedTuple):
    shape: tuple[str, ...]
    """The text between the tokens."""
    tokens: list[str]
    """The numbers and the strings."""


def fold(statements: Sequence[str]) -> list[str]:
    """Return the statements with loops in place of repetitions. A loop is one item of several lines."""
    folded = list(statements)
    while len(again := list(_fold_once(folded))) < len(folded):
        folded = again
    return folded


def _fold_once(texts: list[str]) -> Iterator[str]:
    parts = map(_TOKEN.split, texts)
    statements = [_Statement(tuple(each[::2]), each[1::2]) for each in parts]
    numbers: dict[object, int] = {}
    shapes = [
        numbers.setdefault(index if "//" in each.shape[0] else _kind(each), len(numbers))
        for index, each in enumerate(statements)
    ]
    start = 0
    while start < len(texts):
        loops = _loops_at(statements, shapes, start)
        _, covered, counter, rounds, body = min(loops, default=(0, 1, "", 0, []))
        if not rounds:
            yield texts[start]
        elif len(body := fold(body)) == 1 and "\n" not in body[0]:
            yield f"for (int {counter} = 0; {counter} < {rounds}; {counter}++) {body[0]}"
        else:
            yield "\n".join([f"for (int {counter} = 0; {counter} < {rounds}; {counter}++) {{", *body, "}"])
        start += covered


def _kind(statement: _Statement) -> object:
    return statement.shape, tuple(token[0] == '"' for token in statement.tokens)


def _loops_at(
    statements: list[_Statement], shapes: list[int], start: int
) -> Iterator[tuple[float, int, str, int, list[str]]]:
    """Yield the loops that could start here, each after its length for one statement that it replaces."""
    for period in range(1, min(_MAX_PERIOD, (len(shapes) - start) // 2) + 1):
        if shapes[start + period] != shapes[start]:
            continue
        first, most = shapes[start : start + period], 1
        while shapes[start + most * period : start + (most + 1) * period] == first:
            most += 1
        if (most - 1) * period <= _MIN_SAVING:
            continue
        rows = [statements[start + index : start + most * period : period] for index in range(period)]
        columns = [list(zip(*(each.tokens for each in row), strict=True)) for row in rows]
        regular = min((_regular_length(column) for row in columns for column in row), default=most)
        used = set(re.findall(r"\b\w\b", " ".join(text for row in rows for text in row[0].shape)))
        if not (counter := next((name for name in _COUNTERS if name not in used), "")):
            continue
        for rounds in {regular, most}:
            body = [
                _joined(row[0].shape, [_expression(column[:rounds], counter) for column in its_columns])
                for row, its_columns in zip(rows, columns, strict=True)
            ]
            length = 1 + sum(max(1, len(text) / _LINE) for text in body)
            before = rounds * sum(max(1, len(_joined(*row[0])) / _LINE) for row in rows)
            if (rounds - 1) * period > _MIN_SAVING and length < 0.8 * before:
                yield length / before, rounds * period, counter, rounds, body
        if regular == most > 4:
            return  # a multiple of this period can only be longer


def _joined(shape: Sequence[str], tokens: Sequence[str]) -> str:
    text = shape[0]
    for token, after in zip(tokens, shape[1:], strict=True):
        is_apart = text.rstrip()[-1:] in "[({,+<" and after.lstrip()[:1] in "])},+;"
        text += (token if is_apart or token[-1] in '"]' or " " not in token else f"({token})") + after
    return text


@functools.lru_cache(1 << 12)
def _number(token: str) -> int:
    return int(token, 0)


def _wording(token: str) -> str:
    """An expectation's text stays the same from round to round once its numbers are left out."""
    return re.sub(r"\d+", "N", token) if " " in token else token


def _progression(column: Sequence[str]) -> tuple[int, int, int, int]:
    """Return the first number, the step, the modulus or 0, and for how many items they hold."""
    first, step = _number(column[0]), _number(column[1]) - _number(column[0])
    best = (first, 0, 0, 1)
    if abs(step) * len(column) + first < 1 << 31 or not step:
        moduli = [(step, 0), (step % PERIOD, PERIOD)]
        if again := next((index for index in range(2, len(column)) if column[index] == column[0]), 0):
            moduli.append((step, -again))
        for by, modulus in moduli:
            values = (
                first + by * (index % -modulus if modulus < 0 else index) for index in range(len(column))
            )
            wrong = (value % modulus if modulus > 0 else value for value in values)
            length = next((n for n, value in enumerate(wrong) if value != _number(column[n])), len(column))
            best = max(best, (first, by, modulus, length), key=lambda each: each[3])
    return best


def _regular_length(column: Sequence[str]) -> int:
    """Return for how many rounds a token can be computed with no table."""
    if column.count(column[0]) == len(column):
        return len(column)
    if column[0][0] != '"':
        return _progression(column)[3]
    return next((n for n, token in enumerate(column) if _wording(token) != _wording(column[0])), len(column))


def _expression(column: Sequence[str], counter: str) -> str:
    if column.count(column[0]) == len(column):
        return column[0]
    is_text = column[0][0] == '"'
    if _regular_length(column) < len(column):
        return f"(({'const char *' if is_text else 'cl_ulong'}[]){{{', '.join(column)}}})[{counter}]"
    if is_text:
        return _wording(column[0])
    first, step, modulus, _ = _progression(column)
    index = f"{counter} % {-modulus}" if modulus < 0 else counter
    term = index if abs(step) == 1 else f"{index} * {abs(step)}"
    text = f"{first} {'-' if step < 0 else '+'} {term}" if first or step < 0 else term
    return f"({text}) % {modulus}" if modulus > 0 else text
