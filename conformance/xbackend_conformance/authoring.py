"""What a plugin needs to write checks of its own. `Backend.conformance_checks` names their modules.

    @check("driver.marker.is_a_barrier", "A marker holds back later commands.", "Acme API: acmeMarker")
    def is_a_barrier(rig: Rig) -> None:
        data, queue, gate = rig.data(), rig.queue(out_of_order=True), rig.gate()
        queue.marker([gate])
        gate.expect_holds(later := data.kernel(queue))
        gate.open()
        rig.wait(later)
        data.verify()

`rig.session` is the plugin's own session, so a check may call what the plugin interface lacks, and cover the
handle that it gets with `Event`. A subclass of `Command`, declared with `command`, becomes a further form of
the checks that take every kind of command.
"""

from ._check import check
from ._verdicts import (
    all_of,
    eventually,
    expect,
    expect_equal,
    expect_raises,
    fail,
    inconclusive,
    info,
    may_fail,
    pause,
    same,
    setting_up,
    unsupported,
)
from .checks.driver._commands import command
from .checks.driver._data import ACCESSES, COMMANDS, Command, Data, advance
from .checks.driver._forms import ORDERS, expect_failed_wait_list, expect_refusal
from .checks.driver._gates import Gate, UserGate
from .checks.driver._premises import blocked_by, require_pending, status_if_called, while_busy
from .checks.driver._queue import GROUP, After, Buffer, Event, Kernel, Queue
from .checks.driver._rig import Calls, Rig

__all__ = [
    "ACCESSES",
    "COMMANDS",
    "GROUP",
    "ORDERS",
    "After",
    "Buffer",
    "Calls",
    "Command",
    "Data",
    "Event",
    "Gate",
    "Kernel",
    "Queue",
    "Rig",
    "UserGate",
    "advance",
    "all_of",
    "blocked_by",
    "check",
    "command",
    "eventually",
    "expect",
    "expect_equal",
    "expect_failed_wait_list",
    "expect_raises",
    "expect_refusal",
    "fail",
    "inconclusive",
    "info",
    "may_fail",
    "pause",
    "require_pending",
    "same",
    "setting_up",
    "status_if_called",
    "unsupported",
    "while_busy",
]
