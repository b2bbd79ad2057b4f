"""A plugin around Intel's OpenCL device, with the fault that WRAPPED names."""

import os

from xbackend.plugin import Backend, ForwardingSession, load_backend

FAULT = os.environ.get("WRAPPED", "")


class WrappedSession(ForwardingSession):
    last = ""

    def enqueue(self, name, send, queue, wait_for):
        before, self.last = self.last, name
        if FAULT == "rect_after_write_crashes" and (before, name) == ("write", "copy_rect"):
            os.abort()
        return send(queue, wait_for)


class WrappedBackend(Backend):
    interface_version = 2

    def devices(self):
        return [device for device in load_backend("opencl").devices() if device.nickname == "intel"]

    def open(self, device):
        return WrappedSession(load_backend("opencl").open(device))

    def driver_variables(self):
        return ["WRAPPED"]

    def reproducer(self):
        return load_backend("opencl").reproducer()
