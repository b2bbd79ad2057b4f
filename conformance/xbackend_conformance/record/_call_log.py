"""The calls of a record, as lines for people to read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xbackend.testing import one_line

from ._reproducer import Reproducer, method_noun, names
from .steps import Call, Callback, Enter, Entry, Host, Name, Noise, Opaque, Reading, Ref, Remark, Return, Term

_MAX_ITEMS, _MAX_TEXT = 6, 40


class CallLog:
    def __init__(self, entries: Sequence[Entry], reproducer: Reproducer | None) -> None:
        self._entries = entries
        self._names = names(entries, reproducer.noun if reproducer else method_noun)
        self._success = reproducer.success if reproducer else Reproducer.success
        self._returns = {step.number: step for _, step in entries if isinstance(step, Return)}

    def lines(self, most: int | None = None) -> list[str]:
        """Return a line for each call. With `most`, only the last ones and any that never returned."""
        shown = [entry for entry in self._entries if isinstance(entry.step, Call | Enter | Remark)]
        if most is not None:  # the calls that follow a remark on where the fault showed matter less
            shown = shown[
                : next((n + 2 for n, (_, step) in enumerate(shown) if isinstance(step, Remark)), None)
            ]
        skipped = 0 if most is None else max(0, len(shown) - most)
        stuck = [entry for entry in shown[:skipped] if self._is_stuck(entry)]
        gap = [f"... {skipped - len(stuck)} earlier calls"] * (skipped > len(stuck))
        return [*map(self._line, stuck), *gap, *map(self._line, shown[skipped:])]

    def statuses(self, statuses: Mapping[int, str]) -> list[str]:
        known = [f"{self._names[n]} is {status}" for n, status in statuses.items() if n in self._names]
        return [f"afterwards, {', '.join(known)}"] * bool(known)

    def _is_stuck(self, entry: Entry) -> bool:
        return isinstance(entry.step, Call) and entry.step.number not in self._returns

    def _line(self, entry: Entry) -> str:
        actor, step = entry
        if isinstance(step, Remark):
            return f"({step.text})"
        if isinstance(step, Enter):
            given = "" if step.status is None else f" with {step.status}"
            return f"{self._names.get(step.callback, 'a callback')} is called{given}"
        assert isinstance(step, Call)
        where = f"in {self._names[actor]}: " if actor in self._names else ""
        arguments = ", ".join(map(self._spell, step.arguments))
        return one_line(f"{where}{step.name}({arguments}) -> {self._ending(self._returns.get(step.number))}")

    def _ending(self, ending: Return | None) -> str:
        if ending is None:
            return "did not return"
        if ending.error:
            return ending.error.partition("\n")[0] + ("" if ending.code is None else f" ({ending.code})")
        return self._success + ("" if ending.result is None else f", {self._spell(ending.result)}")

    def _spell(self, term: Term) -> str:
        match term:
            case Ref(number) | Callback(number):
                return self._names.get(number, "?")
            case Host(block, offset, nbytes):
                return f"{self._names.get(block, '?')}[{offset}:{offset + nbytes}]"
            case Reading(what, number):
                return f"{self._names.get(number, '?')}.{what}"
            case Name(text):
                return text
            case Opaque(kind):
                return f"<{kind}>"
            case Noise(nbytes):
                return f"<{nbytes} bytes>"
            case list() | tuple():
                more = [f"... {len(term)} in all"] * (len(term) > _MAX_ITEMS)
                return f"[{', '.join([*map(self._spell, term[:_MAX_ITEMS]), *more])}]"
            case bytes():
                return "bytes " + term[: _MAX_TEXT // 2].hex() + "..." * (len(term) > _MAX_TEXT // 2)
            case str():
                return repr(term[:_MAX_TEXT]) + "..." * (len(term) > _MAX_TEXT)
        return str(term)
