"""Random programs, and any part of them, must do nothing that OpenCL leaves undefined."""

import itertools
import random
from collections import defaultdict

import pytest

from xbackend_conformance.fuzz import simplify
from xbackend_conformance.fuzz.api import PIXELS, Offer
from xbackend_conformance.fuzz.findings import Cause
from xbackend_conformance.fuzz.generate import generate
from xbackend_conformance.fuzz.program import FEATURES, IMAGES, Command, Loop, NewMemory, features, flattened
from xbackend_conformance.fuzz.translate import translate
from xbackend_conformance.opencl._prototypes import PROTOTYPES
from xbackend_conformance.record import leaves
from xbackend_conformance.record.steps import MAIN, Await, Call, Holds, Host, Join, Look, Ref, Return, Start

OFFER = Offer(True, FEATURES, 128, 1 << 30, 128, dict.fromkeys(IMAGES, PIXELS), (3, 0))
SMALL = OFFER._replace(max_bytes=3000)


class Rules:
    """Follows a script's calls with sets of its own, and knows nothing of how they were chosen."""

    def __init__(self, script):
        self.results = {step.number: step.result for _, step in script.entries if isinstance(step, Return)}
        self.ended, self.made = defaultdict(set), defaultdict(set)  # as each thread knows them
        self.implied, self.on_queue, self.order_of_queue = {}, defaultdict(list), {}
        self.roots, self.uses, self.kernels, self.read_into = {}, defaultdict(list), defaultdict(dict), {}
        self.released, self.unset, self.made_by, self.polled = set(), set(), {}, set()
        for actor, step in sorted(script.entries, key=lambda entry: entry.actor >= MAIN):
            self.step(max(actor, MAIN), step)
        assert not self.unset
        assert self.ended[MAIN] >= {command for queue in self.on_queue.values() for command, *_ in queue}

    def step(self, actor, step):
        if isinstance(step, Start):
            self.ended[step.thread], self.made[step.thread] = set(self.ended[actor]), set(self.made[actor])
        elif isinstance(step, Join):
            self.ended[actor] |= self.ended[step.thread]
            self.made[actor] |= self.made[step.thread]
        elif isinstance(step, Await):
            self.made[actor].add(step.call)
        elif isinstance(step, Look) and isinstance(step.at, Holds) and step.at.host.block in self.read_into:
            assert self.read_into[step.at.host.block] in self.ended[actor] | self.polled
        elif isinstance(step, Call):
            self.call(actor, step, defaultdict(list))

    def call(self, actor, call, given):
        for kind, argument in zip(PROTOTYPES[call.name].parameters, call.arguments, strict=False):
            given[kind].append(argument)
        objects = [leaf[0] for leaf in leaves(call.arguments) if isinstance(leaf, Ref | Host)]
        made = [leaf[0] for leaf in leaves(self.results[call.number]) if isinstance(leaf, Ref | Host)]
        assert not self.released.intersection(objects), call
        assert {self.made_by[number] for number in objects if number in self.made_by} <= self.made[actor], (
            call
        )
        self.made_by |= dict.fromkeys(made, call.number)
        self.made[actor].add(call.number)
        if call.name in ("clWaitForEvents", "clFinish") or (True in given["bool"] and given["queue"]):
            assert not self.unset, call
        if call.name.startswith("clRelease") and call.name != "clReleaseEvent":
            assert not self.unset, call
        if call.name.startswith("clEnqueue"):
            self.command(actor, call, given, made)
        elif call.name == "clWaitForEvents":
            self.ended[actor].update(*(self.implied[self.made_by[number]] for number in objects))
        elif call.name == "clFinish":
            self.ended[actor].update(*(self.implied[each] for each, _ in self.earlier(actor, objects[0])))
        else:
            self.other(actor, call, objects, made)

    def other(self, actor, call, objects, made):
        name = call.name
        if name == "clCreateUserEvent":
            self.unset.add(made[0])
            self.implied[call.number] = {call.number}
        elif name == "clSetUserEventStatus":
            self.unset.remove(objects[0])
        elif name.startswith("clCreateCommandQueue"):
            self.order_of_queue[made[0]] = "OUT_OF_ORDER" not in str(call.arguments)
        elif name in ("clCreateBuffer", "clCreateImage", "clCreateSubBuffer") or "Alloc" in name:
            self.roots[made[0]] = objects[0] if name == "clCreateSubBuffer" else made[0]
        elif name.startswith("clSetKernelArg"):
            self.kernels[objects[0]][call.arguments[1]] = objects[1:]
        elif name == "clCloneKernel":
            self.kernels[made[0]] = dict(self.kernels[objects[0]])
        elif name in ("clGetEventInfo", "clSetEventCallback"):
            self.polled.add(self.made_by[objects[0]])
        elif name in ("clSVMFree", "clMemBlockingFreeINTEL"):
            assert self.ended[actor] >= {command for command, _ in self.uses[objects[1]]}
            self.released.add(objects[1])
        elif name.startswith("clRetain"):
            self.retained = objects[0]
        elif name.startswith("clRelease") and vars(self).pop("retained", None) != objects[0]:
            self.released.add(objects[0])

    def earlier(self, actor, queue):
        return [(number, name) for number, name in self.on_queue[queue] if number in self.made[actor]]

    def command(self, actor, call, given, made):
        queue, events, name = given["queue"][0].number, given["events"][0], call.name
        before = self.ended[actor].union(*(self.implied[self.made_by[event.number]] for event in events))
        covers_all = self.order_of_queue[queue] or ("WithWaitList" in name and not events)
        for other, its_name in self.earlier(actor, queue):
            if (covers_all or "Barrier" in its_name) and other not in before:
                before |= self.implied[other]
        for memory, writes in self.accesses(call, given):
            assert memory not in self.released, call
            for other, wrote in self.uses[self.roots[memory]]:
                assert other in before or other == call.number or not (writes or wrote), call
            self.uses[self.roots[memory]].append((call.number, writes))
        self.implied[call.number] = before | {call.number}
        self.on_queue[queue].append((call.number, name))
        if "Read" in name:
            self.read_into[given["out"][0].block] = call.number
        if (
            True in given["bool"]
            and "Write" not in name
            and not ("Memcpy" in name and given["out"][0][0] in self.roots)
        ):
            self.ended[actor] |= self.implied[call.number]

    def accesses(self, call, given):
        """Each memory that a command uses, and whether it writes to it."""
        if given["kernel"]:
            arguments = self.kernels[given["kernel"][0].number]
            found = [(number, index == 0) for index, numbers in arguments.items() for number in numbers]
        elif "Copy" in call.name:
            found = [(given["mem"][0].number, False), (given["mem"][1].number, True)]
        elif "Map" in call.name or "Unmap" in call.name:
            writes = "WRITE" in str(given["flags"])
            found = [(term[0], writes) for term in (given["mem"] or given["out"])]
        else:
            found = [(term.number, "Read" not in call.name) for term in given["mem"]]
            found += [(term.block, kind == "out") for kind in ("in", "out") for term in given[kind]]
        return [(number, writes) for number, writes in found if number in self.roots]


def short_programs(count):
    programs = (generate(1, number, SMALL, []) for number in itertools.count())
    rounds = lambda program: sum(step.rounds if isinstance(step, Loop) else 1 for step in program)  # noqa: E731
    return itertools.islice((program for program in programs if rounds(program) < 150), count)


def test_programs_keep_the_rules():
    for program in short_programs(60):
        Rules(translate(program, SMALL))


def test_every_simpler_form_keeps_the_rules_too():
    rng = random.Random(0)
    for program in short_programs(12):
        changed = [
            [*program[:n], *v, *program[n + 1 :]]
            for n in range(len(program))
            for v in simplify.variants(program[n])
        ]
        forms = [*rng.sample(changed, 2), simplify.sample(program, 0.5, rng)]
        for propose in simplify.without_features, simplify.plainer_memory, simplify.steadier:
            forms.append(rng.choice(list(propose(program))))
        for form in forms:
            Rules(translate(simplify.tidied(form), SMALL))


def test_the_rules_notice_a_missing_dependency():
    def without_wait_lists(program):
        script = translate(program, SMALL)
        for _, step in script.entries:
            if isinstance(step, Call) and step.name.startswith("clEnqueue"):
                step.arguments[PROTOTYPES[step.name].parameters.index("events")] = []
        return script

    with pytest.raises(AssertionError):
        [Rules(without_wait_lists(program)) for program in short_programs(20)]


def test_programs_reach_every_feature_and_both_ends_of_the_sizes():
    programs = [generate(0, number, OFFER, []) for number in range(200)]
    steps = [step for program in programs for step in flattened(program)]
    assert features(steps) | {"loop"} == FEATURES
    sizes = {step.size[0] for step in steps if isinstance(step, Command) and step.kind == "copy"}
    assert min(sizes) == 1
    assert max(sizes) > 4 << 20
    assert max(step.rounds for program in programs for step in program if isinstance(step, Loop)) > 1024
    assert {1, 2, 3, 4, 8, 12, 16, 32, 64, 128, 640} <= {n for s in steps for n in getattr(s, "values", ())}


def test_a_program_follows_from_its_seed_and_number():
    assert generate(5, 9, OFFER, []) == generate(5, 9, OFFER, [])
    assert generate(5, 9, OFFER, []) not in (generate(6, 9, OFFER, []), generate(5, 10, OFFER, []))


def test_an_avoided_combination_is_left_out_but_its_parts_are_not():
    avoided = [frozenset(["copy_rect", "sub_buffer"]), frozenset(["loop"]), frozenset(["large", "fill"])]
    used = [features(generate(0, number, OFFER, avoided)) for number in range(120)]
    assert not any(combination <= each for combination in avoided for each in used)
    assert {"copy_rect", "sub_buffer", "large", "fill"} <= set().union(*used)


def test_programs_keep_within_what_a_device_offers():
    offer = Offer(False, frozenset(["write", "read", "copy"]), 1, 100, 16, {})
    for number in range(40):
        program = generate(0, number, offer, [])
        assert features(program) <= offer.features
        assert all(step.nbytes <= 100 for step in program if isinstance(step, NewMemory))


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("wrong_data copy.image.image_3d", "wrong_data copy.image.image_1d.queues", True),
        ("wrong_data barrier", "wrong_status barrier.launch.status", True),
        ("wrong_data copy.release_memory", "crash copy.release_memory.large", True),
        ("wrong_data queues.user_event", "wrong_data out_of_order.queues", True),
        ("wrong_data copy.sub_buffer", "wrong_data copy.svm.svm_fine", False),
        ("wrong_data copy", "crash copy.sub_buffer", False),
        ("wrong_data copy.image", "hang copy.image", False),
        ("wrong_data finish.overwrite.threads", "wrong_status finish.status.sub_buffer", True),
        ("wrong_data barrier.queues", "wrong_data finish.queues", False),
        ("wrong_data fill", "wrong_data queues", False),
    ],
)
def test_findings_are_folded_by_what_they_need(one, other, alike):
    first, second = (Cause(text.split()[0], frozenset(text.split()[1].split("."))) for text in (one, other))
    assert first.is_like(second) == second.is_like(first) == alike
