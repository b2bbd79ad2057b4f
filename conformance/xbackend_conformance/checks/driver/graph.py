"""Seeded random graphs of commands over several queues."""

from __future__ import annotations

from ..._check import check
from ..._verdicts import failure
from ._clauses import WAIT_LIST
from ._graphs import Step, describe, discrepancy, generate, shrink, steady
from ._rig import Rig

GRAPHS, STEPS = 8, 40
MAX_SHRINKING_RUNS, MAX_REPEATS = 150, 20
QUEUE_KINDS = {"in_order": (False,) * 3, "out_of_order": (True,) * 3, "mixed": (False, True, False)}


@check(
    "driver.graph.matches_model",
    "Commands with just the dependencies that their data needs give the results of running them one by one.",
    WAIT_LIST,
    forms=QUEUE_KINDS,
)
def matches_model(rig: Rig, out_of_order: tuple[bool, ...]) -> None:
    problems: list[str] = []

    def fails(steps: list[Step]) -> bool:
        problems.append(discrepancy(rig, steps, out_of_order))
        return bool(problems[-1])

    for number in range(GRAPHS):
        if fails(steps := generate(rig.rng, STEPS)):
            steps = shrink(steps, lambda candidate: len(problems) < MAX_SHRINKING_RUNS and fails(candidate))
            steps = steady(steps, fails)
            any(fails(steps) for _ in range(MAX_REPEATS))  # the last run is the one that is recorded
            problem = [problem for problem in problems if problem][-1]
            raise failure(
                "the results of the numpy model",
                f"{problem} in graph {number}, shrunk from {STEPS} commands to {len(steps)} "
                f"(gates open in order, after the last enqueue):\n{describe(steps, out_of_order)}",
                "data",
            )
