"""Writes records in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .tracing import Record

_Json = dict[str, Any]


def write_trace(path: str, records: list[Record]) -> None:
    import json  # it is slow to import, and few programs trace

    with open(path, "w", encoding="utf-8") as file:
        json.dump({"displayTimeUnit": "ns", "traceEvents": list(_events(records))}, file)
    for record in records:  # commands outlive the trace, and must not keep all of it
        record.after = []


def _spans(records: list[Record]) -> dict[Record, tuple[int, int]]:
    """Each ended record's start and end on the host's clock, in ns."""
    # The host notes a command's end after the device ends it, so the least gap is nearest the clocks' own.
    offsets: dict[object, int] = {}
    timed = {record: record.times for record in records if record.times and len(record.times) > 2}
    for record, times in timed.items():
        gap = record.ended - times["end"]
        offsets[record.context] = min(gap, offsets.get(record.context, gap))
    spans = {}
    for record in records:
        if record in timed:
            start, end = (timed[record][key] + offsets[record.context] for key in ("start", "end"))
        else:
            start, end = record.began, record.ended
        if record.ended:
            spans[record] = start, max(end, start + 2)
    return spans


def _events(records: list[Record]) -> Iterator[_Json]:
    spans = _spans(records)
    origin = min((start for start, _ in spans.values()), default=0)
    for pid, selector in dict.fromkeys(record.context for record in spans):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": selector}}
    # Bars of a track must not overlap, so a track gets as many rows as it needs.
    rows: dict[object, list[int]] = {}
    free_from: list[int] = []
    places: dict[Record, _Json] = {}
    for record, (start, end) in sorted(spans.items(), key=lambda item: item[1]):
        track = rows.setdefault((record.context, record.track), [])
        row = next((row for row in track if free_from[row] <= start), len(free_from))
        place = places[record] = _Json(pid=record.context[0], tid=1000 + row)
        if row == len(free_from):
            name = f"{record.track} ({len(track) + 1})" if track else record.track
            yield {"ph": "M", "name": "thread_name", **place, "args": {"name": name}}
            track.append(row)
            free_from.append(0)
        free_from[row] = end
        place["ts"] = (start - origin) / 1000
        details = {} if record.error is None else {"error": repr(record.error)}
        yield {"ph": "X", "name": record.label, **place, "dur": (end - start) / 1000, "args": details}
    arrows = ((before, record) for record in places for before in record.after if before in places)
    for number, (before, record) in enumerate(arrows):
        arrow = {"name": "dependency", "cat": "dependency", "id": number}
        yield {"ph": "s", **arrow, **places[before]}
        yield {"ph": "f", "bp": "e", **arrow, **places[record]}
