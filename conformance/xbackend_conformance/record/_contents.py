"""Test data that a few lines of any language can make again, and short descriptions of bytes."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from xbackend.plugin import Bytes

from .steps import Contents, Noise, Piece, Repeat

PERIOD = 65521
"""A prime, so no mistake by a multiple of a power of two goes unseen."""

_PROBE = 16
_MAX_IRREGULAR = 1 << 16


def _noise() -> Bytes:
    x = np.arange(1, PERIOD + 1, dtype=np.uint32)
    for _ in range(2):
        x *= np.uint32(0x9E3779B1)
        x ^= x >> np.uint32(15)
    return (x >> np.uint32(24)).astype(np.uint8)


NOISE = _noise()
_TWICE = {False: NOISE.tobytes() * 2, True: (~NOISE).tobytes() * 2}


def noise(start: int, nbytes: int) -> Bytes:
    turn, result = np.frombuffer(_TWICE[False], np.uint8, PERIOD, start % PERIOD), np.empty(nbytes, np.uint8)
    turns, rest = divmod(nbytes, PERIOD)
    result[: nbytes - rest].reshape(turns, PERIOD)[:] = turn
    result[nbytes - rest :] = turn[:rest]
    return result


def capture(data: Bytes) -> Contents:
    """Return contents for the record. Short data is copied, and described only if the check turns red."""
    return [data.tobytes()] if data.size <= _MAX_IRREGULAR // 4 else _describe(data)


def describe(contents: Contents) -> Contents:
    """Return the same bytes as runs of noise and repeated patterns, as far as they are those."""
    match contents:
        case [bytes(data)]:
            return _describe(np.frombuffer(data, np.uint8))
    return contents


def spelled_out(pieces: list[Piece]) -> bytes:
    return b"".join(map(_bytes_of, pieces))


def _bytes_of(piece: Piece) -> bytes:
    if isinstance(piece, Noise):
        return (noise(piece.start, piece.nbytes) ^ np.uint8(255 * piece.inverted)).tobytes()
    if isinstance(piece, Repeat):
        return (piece.pattern * -(-piece.nbytes // len(piece.pattern)))[: piece.nbytes]
    return piece


def noise_start(data: bytes) -> int | None:
    """Return where the noise has these bytes, unless they are too few for that to be more than chance."""
    start = _TWICE[False].find(data) if len(data) >= 4 else -1
    return None if start < 0 else start


def _describe(data: Bytes) -> Contents:
    pieces: list[Piece] = []
    position = literal_start = irregular = 0
    while position < data.size:
        found = max(_candidates(data[position:]), key=lambda piece: piece.nbytes, default=None)
        if found is None or found.nbytes < _PROBE:
            stride = 1 if position - literal_start < 256 else 256
            position, irregular = position + stride, irregular + stride
            if irregular > _MAX_IRREGULAR:
                return None
        else:
            pieces += [data[literal_start:position].tobytes(), found]
            literal_start = position = position + found.nbytes
    return [piece for piece in (*pieces, data[literal_start:].tobytes()) if piece]


def _candidates(data: Bytes) -> Iterator[Noise | Repeat]:
    head = data[: 2 * _PROBE].tobytes()
    if len(head) < _PROBE:
        return
    for size in (1, 2, 4, 8, 16):
        if head[size:] and head.startswith(head[size:]) and len(head) >= 2 * size:
            yield Repeat(_matching(data, _tiled(head[:size])), head[:size])
            return
    for inverted, twice in _TWICE.items():
        if (start := twice.find(head[:_PROBE], 0, PERIOD + _PROBE - 1)) >= 0:
            yield Noise(_matching(data, twice[start : start + PERIOD]), start, inverted)


@functools.lru_cache(8)
def _tiled(pattern: bytes) -> bytes:
    return pattern * ((1 << 16) // len(pattern))


def _matching(data: Bytes, turn: bytes) -> int:
    """Return for how many bytes the data is `turn` repeated."""
    for start in range(0, data.size, len(turn)):
        if not turn.startswith((part := data[start : start + len(turn)]).tobytes()):
            return start + int((part != np.frombuffer(turn, np.uint8, part.size)).argmax())
    return data.size
