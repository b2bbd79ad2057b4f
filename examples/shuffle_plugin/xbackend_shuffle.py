"""A backend that gives another backend's commands to it in a random but legal order.

A program that lacks a dependency, through a false `with_access` say, soon computes a wrong result here.
SHUFFLE_BACKEND names the backend underneath (default: opencl), and SHUFFLE_SEED seeds the choices.
"""

import contextlib
import os
import random
import threading

from xbackend import plugin
from xbackend.plugin import Capability

# Everything else would need the driver's own event at once, or its own order.
KEPT = {"opencl_c", "spirv", "binaries", "fp64", "fp16", "threads", "unified_memory", "failed_status"}


class ShuffleBackend(plugin.Backend):
    interface_version = 1

    @property
    def inner(self):
        return plugin.load_backend(os.environ.get("SHUFFLE_BACKEND", "opencl"))

    def devices(self):
        return [
            device._replace(
                handle=device,
                platform=f"Shuffled {device.platform}",
                capabilities=frozenset(device.capabilities & KEPT | {Capability.OUT_OF_ORDER}),
            )
            for device in self.inner.devices()
            if Capability.THREADS in device.capabilities
        ]

    def open(self, device):
        return ShuffleSession(self.inner.open(device.handle))


class Queue:
    def __init__(self, inner, out_of_order):
        self.inner, self.out_of_order = inner, out_of_order
        self.fence = []  # what the next command must follow
        self.unsent = []


class Event:
    def __init__(self, queue, send, wait_for, after):
        self.queue, self.send, self.wait_for, self.after = queue, send, wait_for, after
        self.inner, self.sent = None, threading.Event()


def deferred(name):
    """A command that takes a queue first and a wait list last."""

    def method(self, queue, *args):
        *middle, wait_for = args
        call = getattr(self.inner, name)
        return self.defer(name, queue, wait_for, lambda queue, wait_for: call(queue, *middle, wait_for))

    return method


class ShuffleSession(plugin.ForwardingSession):
    write, read, copy, fill = map(deferred, ["write", "read", "copy", "fill"])
    marker, barrier = map(deferred, ["marker", "barrier"])
    # These would hand out, or be given, objects that bypass the shuffle.
    adopt, export = plugin.Session.adopt, plugin.Session.export
    memory_attribute, event_origin = plugin.Session.memory_attribute, plugin.Session.event_origin

    def __init__(self, inner):
        super().__init__(inner)
        self.random = random.Random(os.environ.get("SHUFFLE_SEED"))
        self.lock, self.batch = threading.Lock(), []
        self.flushed, self.closed = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self.serve, daemon=True)
        self.thread.start()

    def serve(self):
        while not self.closed.is_set():
            self.flushed.wait()
            self.closed.wait(0.002)  # gather commands for a moment, to have some to choose from
            self.flushed.clear()
            self.send_batch()

    def close(self):
        self.closed.set()
        self.flushed.set()
        self.thread.join()
        self.inner.close()

    def create_queue(self, *, out_of_order=False, profiling=False):
        return Queue(self.inner.create_queue(), out_of_order)

    def kernel(self, program, name):
        return ShuffleKernel(self, self.inner.kernel(program, name))

    def defer(self, name, queue, wait_for, send):
        with self.lock:
            earlier = queue.unsent if name in ("marker", "barrier") and not wait_for else []
            event = Event(queue, send, list(wait_for), [*earlier, *queue.fence, *wait_for])
            queue.unsent.append(event)
            if name == "barrier" or not queue.out_of_order:
                queue.fence = [event]
            self.batch.append(event)
            return event

    def send_batch(self):
        with self.lock:
            while self.batch:
                ready = [e for e in self.batch[:32] if all(other.sent.is_set() for other in e.after)]
                self.batch.remove(event := self.random.choice(ready))
                wait_for = [other.inner for other in event.wait_for if other.inner is not None]
                with contextlib.suppress(plugin.DriverError):  # `status` reports it
                    event.inner = event.send(event.queue.inner, wait_for)
                    self.inner.flush(event.queue.inner)
                event.queue.unsent.remove(event)
                event.queue.fence = [other for other in event.queue.fence if other is not event]
                event.send = event.wait_for = event.after = None
                event.sent.set()

    def flush(self, queue):
        self.flushed.set()

    def finish(self, queue):
        self.send_batch()
        self.inner.finish(queue.inner)

    def wait(self, events):
        self.send_batch()
        if any(event.inner is None for event in events):
            raise plugin.DriverError("the driver refused a command")
        self.inner.wait([event.inner for event in events])

    def status(self, event):
        if not event.sent.is_set():
            return plugin.QUEUED
        return -1 if event.inner is None else self.inner.status(event.inner)


class ShuffleKernel(plugin.Kernel):
    """Keeps its arguments until the launch is passed on."""

    def __init__(self, session, inner):
        self.session, self.inner, self.arguments = session, inner, {}
        self.max_local_size = inner.max_local_size

    def set_memory(self, index, memory):
        self.arguments[index] = self.inner.set_memory, memory

    def set_value(self, index, data):
        self.arguments[index] = self.inner.set_value, data

    def set_local(self, index, nbytes):
        self.arguments[index] = self.inner.set_local, nbytes

    def launch(self, queue, global_size, local_size, wait_for):
        arguments = dict(self.arguments)

        def send(queue, wait_for):
            for index, (setter, value) in arguments.items():
                setter(index, value)
            return self.inner.launch(queue, global_size, local_size, wait_for)

        return self.session.defer("launch", queue, wait_for, send)
