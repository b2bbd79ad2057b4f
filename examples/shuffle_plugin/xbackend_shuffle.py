"""A backend that gives another backend's commands to it in a random but legal order.

A program that lacks a dependency, through a false `with_access` say, soon computes a wrong result here.
SHUFFLE_BACKEND names the backend underneath (default: opencl), and SHUFFLE_SEED seeds the choices.
"""

import contextlib
import os
import random
import threading

from xbackend import Error, plugin
from xbackend.plugin import Capability

# The other capabilities would need the driver's own event at once, or its own order.
KEPT = {
    *("opencl_c", "spirv", "binaries", "images", "global_offset", "fp64", "fp16"),
    *("threads", "unified_memory", "failed_status"),
}


class ShuffleBackend(plugin.Backend):
    interface_version = 2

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


class ShuffleSession(plugin.ForwardingSession):
    # These groups would hand out, or be given, objects that bypass the shuffle.
    maps = graphs = interop = dlpack = host_help = native_events = None

    def __init__(self, inner):
        super().__init__(inner)
        self.random = random.Random(os.environ.get("SHUFFLE_SEED"))
        self.lock, self.batch = threading.Lock(), []
        self.flushed, self.closed = threading.Event(), threading.Event()
        self.thread = plugin.Threads("shuffle", 1)
        self.thread.submit(self.serve)

    def serve(self):
        while not self.closed.is_set():
            self.flushed.wait()
            self.closed.wait(0.002)  # gather commands for a moment, to have some to choose from
            self.flushed.clear()
            self.send_batch()

    def close(self):
        self.closed.set()
        self.flushed.set()
        self.thread.stop()
        self.inner.close()

    def create_queue(self, *, out_of_order=False, profiling=False):
        return Queue(self.inner.create_queue(), out_of_order)

    def enqueue(self, name, send, queue, wait_for):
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
                with contextlib.suppress(Error):  # `status` reports it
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
