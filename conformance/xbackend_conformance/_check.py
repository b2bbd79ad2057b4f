"""How a check is declared. Every module under `checks/driver` and `checks/library` is imported.

A library check takes a fresh context, which is closed afterwards, and uses only the public API:

    from ..._check import check, design_rule
    from ..._verdicts import expect, expect_equal

    @check(
        "library.user_event.holds_back_fill",
        "A fill behind an unset user event does not run.",
        design_rule(3),
        forms=["u1", "f4"],  # optional: the ids are `...[u1]` and `...[f4]`; a dict maps names to values
        needs=[Capability.OUT_OF_ORDER],  # optional: without them the outcome is `unsupported`
    )
    def holds_back_fill(ctx: xb.Context, dtype: str) -> None:
        gate, buffer = ctx.user_event(), ctx.zeros(8, dtype)
        filled = ctx.queue.fill(buffer, 7, wait_for=[gate])
        expect(not filled.done(), "the fill to be pending", filled.status)
        gate.complete()
        expect_equal(buffer.get(), np.full(8, 7, dtype), "the buffer")

Returning is a pass; `_verdicts` has the other endings. An escaping `xb.Unsupported` is `unsupported`, and
any other exception a failure. A check needs no time limit and no clean-up: it runs in a worker process
under a deadline, and a worker is replaced after anything has gone wrong in it. `_scripts` runs a program
on the same device in a process of its own, for checks of exit, fork and Ctrl-C.

A driver check takes a `Rig`, from `checks/driver/_rig.py`, in place of the context.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from xbackend.plugin import Capability

from .runner.gathering import gather

LEVELS = ("driver", "library")

Body = TypeVar("Body", bound=Callable[..., None])

_ID = re.compile(rf"({'|'.join(LEVELS)})\.[a-z0-9_]+\.[a-z0-9_]+(\[[\w.-]+\])?", re.ASCII)


class Check(NamedTuple):
    """A check is one form of one behaviour."""

    id: str
    rule: str
    clause: str
    needs: frozenset[Capability]
    taints: bool
    body: Callable[..., None]
    arguments: tuple[Any, ...]
    module: str = ""
    """The module that declared it."""
    backends: frozenset[str] = frozenset()
    """The plugins that bring it. With none it is the suite's own, and runs on every backend."""
    exclusive: bool = False

    def runs_on(self, backend: str) -> bool:
        return not self.backends or backend in self.backends

    @property
    def level(self) -> str:
        return self.id.partition(".")[0]


_declared: dict[str, Check] = {}


def check(
    id: str,
    rule: str,
    clause: str,
    *,
    forms: Iterable[object] | Mapping[str, object] | None = None,
    needs: Iterable[Capability] = (),
    taints: bool = False,
    exclusive: bool = False,
) -> Callable[[Body], Body]:
    """Declare a check.

    A check that `taints` may spoil its process even by passing, so its worker is replaced afterwards. A
    driver check that taints gets a context of its own, so other such checks may follow it in that worker.
    An `exclusive` check measures time, so no other job runs beside it.
    """
    variants: dict[str, tuple[object, ...]]
    if forms is None:
        variants = {id: ()}
    elif isinstance(forms, Mapping):
        variants = {f"{id}[{name}]": (value,) for name, value in forms.items()}
    else:
        variants = {f"{id}[{form}]": (form,) for form in forms}

    def declare(body: Body) -> Body:
        for name, arguments in variants.items():
            declared = Check(name, rule, clause, frozenset(needs), taints, body, arguments, body.__module__)
            _add(declared._replace(exclusive=exclusive))
        return body

    return declare


def add_form(body: Callable[..., None], name: str, value: object, module: str) -> None:
    """Give a check of another module one more form."""
    model = next(check for check in _declared.values() if check.body is body)
    _add(model._replace(id=f"{model.id.partition('[')[0]}[{name}]", arguments=(value,), module=module))


def _add(check: Check) -> None:
    if not _ID.fullmatch(check.id):
        raise ValueError(f"{check.id!r} is not of the form level.area.behaviour[form]")
    if (known := _declared.setdefault(check.id, check)) is not check:
        raise ValueError(f"the check {check.id} is declared twice, in {known.module} and {check.module}")


def design_rule(number: int) -> str:
    """Return the clause for one of the library's own rules."""
    return f"xbackend, docs/rules.md, rule {number}"


def all_checks(backends: Iterable[str] | None = None) -> dict[str, Check]:
    """Return, by their ids, the suite's checks and those of these plugins (by default, all installed).

    They come by level, by area, then as declared, with a behaviour's forms together. This loads no driver.
    """
    checks = gather([f"{__package__}.checks.{level}" for level in LEVELS], backends, _declared)
    places: dict[str, int] = {}
    for check in checks:
        places.setdefault(check.id.partition("[")[0], len(places))
    checks.sort(key=lambda check: (check.id.split(".")[:2], check.taints, places[check.id.partition("[")[0]]))
    return {check.id: check for check in checks}
