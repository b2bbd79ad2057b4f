"""Translates a program into a script in which nothing is undefined, and every result is checked."""

from __future__ import annotations

import contextlib

from ..record.steps import Look, Op, Pause, Poll, Reading, Round, Term, Value
from .api import Api, Offer
from .commands import Commands
from .memory import Invalid, Memory, require
from .opencl import OpenCLApi
from .order import PAUSE_SECONDS, Node, Order
from .program import Action, Command, Loop, NewMemory, NewQueue, Place, Program, Step
from .script import Script
from .session import SessionApi

POLL_SECONDS = 3.0
_KEY_STEP = 37


def translate(program: Program, offer: Offer) -> Script:
    script = Script()
    translator = _Translator((OpenCLApi if offer.native else SessionApi)(script, offer))
    for step in program:
        script.step_starts.append(len(script.entries))
        translator.run(step, 0)
    translator.drain()
    length = len(script.entries)
    translator.release_all(queues=True)
    script.entries, script.clean_up = script.entries[:length], script.entries[length:]
    return script


class _Translator:
    def __init__(self, api: Api) -> None:
        self._api, self._script, self._order = api, api.script, Order(api)
        self._commands = Commands(api, self._order)

    def run(self, step: Step, round: int) -> None:
        with contextlib.suppress(Invalid):
            match step:
                case Command():
                    self._commands.run(_in_round(step, round) if round else step)
                case Action():
                    getattr(self, f"_{step.kind}")(step)
                case NewMemory():
                    self._order.enter(0)
                    self._commands.create_memory(step)
                case NewQueue():
                    self._order.enter(0)
                    self._commands.queues[step.id] = self._order.create_queue(step)
                case Loop():
                    for number in range(step.rounds):
                        for inner in step.steps:
                            self.run(inner, number)

    def drain(self) -> None:
        """End every map, and wait for every command and callback."""
        order = self._order
        order.enter(0)
        for memory in self._commands.created:
            self._unmap_all(memory)
        order.complete(sum(node.bit for node in order.nodes if node.queue))
        order.allow_release()
        for node in order.nodes:
            if node.callback:
                self._await_callback(node)
                node.callback = None

    def release_all(self, queues: bool) -> None:
        commands, api = self._commands, self._api
        for node in self._order.nodes:
            if node.event:
                api.release("event", node.event)
                node.event = None
        for kernel, _ in commands.kernels.values():
            api.release("kernel", kernel)
        for memory in reversed(commands.created):
            if not memory.released:
                api.release_memory(memory)
        for queue in self._order.queues * queues:
            if not queue.released:
                api.release("queue", queue.handle)

    def _unmap_all(self, memory: Memory) -> None:
        for mapping in memory.allocation.maps.copy():
            self._commands.unmap(mapping, Command(0, "unmap"))

    def _nodes(self, action: Action) -> list[Node]:
        """Return the subjects that have events, and go to the action's thread."""
        nodes = [node for id in action.subjects if (node := self._commands.nodes.get(id)) and node.event]
        require(nodes)
        self._order.enter(action.thread)
        return nodes

    # Actions

    def _end(self, action: Action) -> None:
        self.drain()
        self.release_all(queues=False)
        self._commands = Commands(self._api, self._order)

    def _pause(self, action: Action) -> None:
        self._order.enter(action.thread)
        self._script.add(Pause(PAUSE_SECONDS))

    def _flush(self, action: Action) -> None:
        self._order.enter(action.thread)
        self._order.flush(self._commands.queue(action.subjects[0]))

    def _finish(self, action: Action) -> None:
        self._order.enter(action.thread)
        self._order.finish(self._commands.queue(action.subjects[0]), action.options)

    def _wait(self, action: Action) -> None:
        self._order.wait(self._nodes(action), action.options)

    def _set_user_event(self, action: Action) -> None:
        nodes, options = self._nodes(action._replace(thread=0)), action.options
        self._order.set_user_events(
            *nodes, late="late_user_event" in options, pause="no_pause" not in options
        )

    def _status(self, action: Action) -> None:
        for node in self._nodes(action):
            if node.bit & self._order.ended:
                self._expect_status(node, "==", "a command that has been waited for to be complete")
            elif any(unset.bit & node.implies for unset in self._order.unset):
                self._expect_status(node, ">", "a command behind an unset user event to be pending")
            else:
                self._expect_status(node, ">=", "a command not to fail")

    def _expect_status(self, node: Node, symbol: str, expected: str) -> None:
        self._script.expect(self._status_is(node, symbol), expected)

    def _status_is(self, node: Node, symbol: str) -> Term:
        assert node.event
        return Op(symbol, [Value(self._api.status(node.event)), self._api.complete])

    def _poll(self, action: Action) -> None:
        """The host may then use what the command itself read, but polling synchronizes nothing else."""
        node = self._nodes(action._replace(thread=0))[0]
        self._order.allow_polling(node)
        if node.callback:
            self._await_callback(node)
        else:
            self._script.add(Round())
            self._script.add(Poll(self._status_is(node, "<="), POLL_SECONDS))
        self._expect_status(node, "==", "a flushed command to end" if not node.callback else _AFTER_CALLBACK)
        self._order.examine(node)

    def _callback(self, action: Action) -> None:
        node = self._nodes(action)[0]
        require(not node.callback)
        assert node.event
        node.callback = self._api.callback(node.event)

    def _await_callback(self, node: Node) -> None:
        def count() -> Value:
            assert node.callback
            self._script.add(look := Look(self._script.number(), Reading("count", node.callback.number)))
            return Value(look.number)

        self._script.add(Round())
        self._script.add(Poll(Op(">", [count(), 0]), POLL_SECONDS))
        self._script.expect(Op("==", [count(), 1]), "one call of a completed event's callback")

    def _retain(self, action: Action) -> None:
        commands, id = self._commands, action.subjects[0]
        if id in commands.nodes:
            event = self._nodes(action)[0].event
            assert event
            self._api.retain("event", event)
            return
        memory = commands.memories.get(id)
        require(id in commands.queues or (memory and memory.family in ("buffer", "image")))
        self._order.enter(0)
        self._order.allow_release()
        self._api.retain(*(("mem", memory.handle) if memory else ("queue", commands.queues[id].handle)))

    def _release_event(self, action: Action) -> None:
        order = self._order
        for node in self._nodes(action._replace(thread=0)):
            if not node.queue:
                order.set_user_events(node)
                order.join_setters()
            elif not node.bit & order.ended:
                is_last_link = node.queue.released and node.queue.last_marker is None
                if is_last_link or (node.is_transfer and not self._api.retains):
                    continue
            if node.event:
                self._api.release("event", node.event)
                node.event = None
        for id in action.subjects:
            self._commands.nodes.pop(id, None)

    def _release_queue(self, action: Action) -> None:
        require(action.subjects[0] in self._commands.queues)
        self._order.enter(0)
        self._order.release_queue(self._commands.queues.pop(action.subjects[0]))

    def _release_memory(self, action: Action) -> None:
        memory, order = self._commands.memories.get(action.subjects[0]), self._order
        require(memory)
        assert memory
        if not self._api.retains:
            views = (each for each in self._commands.created if each is not memory and not each.released)
            require(not any(each.allocation.whole is memory for each in views))
        order.enter(0)
        self._unmap_all(memory)
        order.allow_release()
        if not self._api.retains or memory.family in ("svm", "usm"):
            order.complete(memory.allocation.writer | memory.allocation.readers)
        self._api.release_memory(memory)
        memory.released = True
        del self._commands.memories[memory.spec.id]


_AFTER_CALLBACK = "an event to be complete after its callback"


def _in_round(command: Command, round: int) -> Command:
    def moved(place: Place | None) -> Place | None:
        if not (place and place.memory and command.stride):
            return place
        return place._replace(origin=(place.origin[0] + round * command.stride, *place.origin[1:]))

    key = command.key if command.kind == "unmap" else command.key + round * _KEY_STEP
    return command._replace(key=key, target=moved(command.target), source=moved(command.source))
