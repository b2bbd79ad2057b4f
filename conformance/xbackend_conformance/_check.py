"""How a check is declared. Every module under `driver/` and `library/` is found and imported.

A library check takes a fresh context, which is closed afterwards, and uses only the public API:

    from .._check import check, design_rule
    from .._verdicts import expect, expect_equal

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

A driver check takes a `driver._rig.Rig` in place of the context.
"""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from xbackend.plugin import Capability

LEVELS = ("driver", "library")

Body = TypeVar("Body", bound=Callable[..., None])

_ID = re.compile(rf"({'|'.join(LEVELS)})\.[a-z0-9_]+\.[a-z0-9_]+(\[[\w.-]+\])?", re.ASCII)


class Check(NamedTuple):
    """One form of one behaviour."""

    id: str
    rule: str
    clause: str
    needs: frozenset[Capability]
    taints: bool
    body: Callable[..., None]
    arguments: tuple[Any, ...]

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
) -> Callable[[Body], Body]:
    """Declare a check. One that `taints` may spoil its process even by passing, so it ends its worker.

    A driver check that taints spoils only a context of its own, and so more of its kind may follow it.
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
            if not _ID.fullmatch(name):
                raise ValueError(f"{name!r} is not of the form level.area.behaviour[form]")
            if name in _declared:
                raise ValueError(f"the check {name} is declared twice")
            _declared[name] = Check(name, rule, clause, frozenset(needs), taints, body, arguments)
        return body

    return declare


def design_rule(number: int) -> str:
    """The clause for one of the library's own rules."""
    return f"xbackend, docs/rules.md, rule {number}"


def all_checks() -> dict[str, Check]:
    """Every check by its id: by level, by area, then as declared. This loads no driver."""
    for level in LEVELS:
        package = importlib.import_module(f"{__package__}.{level}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    ordered = sorted(_declared.values(), key=lambda check: (check.id.split(".")[:2], check.taints))
    return {check.id: check for check in ordered}
