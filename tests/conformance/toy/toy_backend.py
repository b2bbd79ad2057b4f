"""A plugin with user events and nothing else, for testing the runner. TOY says how it misbehaves.

It does so in `driver.user_event.set_only_once`, and spoils its process for every later check.
"""

import ctypes
import os
import subprocess
import sys
import threading

from xbackend.plugin import SUBMITTED, Backend, Capability, DeviceInfo, DriverError, ForwardingSession

MODE = os.environ.get("TOY", "")
spoiled = False


def misbehave():
    global spoiled
    spoiled = True
    print("last words <b>[red]\x1b[2J]]>", file=sys.stderr)
    if MODE == "crash":
        ctypes.string_at(0)
    if MODE == "exit":
        os._exit(0)
    if MODE == "announce":
        child = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"])
        with open(os.environ["TOY_PIPE"], "w") as pipe:
            print(os.getpid(), child.pid, file=pipe)
    if MODE in ("sleep", "announce"):
        threading.Event().wait()
    while MODE == "spin":
        pass


class ToySession(ForwardingSession):
    host_help = None
    are_host_tasks = are_stream_operations = False

    @property
    def native_events(self):
        return self

    def create_queue(self, **properties):
        return object()

    def flush(self, queue):
        pass

    finish = wait = flush

    def user_event(self):
        if spoiled and MODE == "poison":
            os.abort()
        if spoiled:
            raise DriverError("an earlier check spoiled this process")
        return [SUBMITTED]

    def status(self, event):
        return event[0]

    def set_user_event(self, event, status):
        if status > 0:
            raise DriverError("invalid value", -30)
        if event[0] != SUBMITTED:
            if MODE:
                misbehave()
            if MODE in ("", "poison"):
                raise DriverError("invalid operation", -59)
        event[0] = status


class ToyBackend(Backend):
    interface_version = 2

    def devices(self):
        with open(os.environ.get("TOY_LOG", os.devnull), "a") as log:
            print(os.getpid(), file=log)
        if MODE == "unlistable":
            os.abort()
        name, version = os.environ.get("TOY_NAME", "Toy"), os.environ.get("TOY_DRIVER", "1.0")
        capabilities = frozenset({Capability.USER_EVENTS})
        return [DeviceInfo(0, name, "Toys", "", version, "cpu", 1, 1, 1, 1, (1,), capabilities)]

    def open(self, device):
        return ToySession(None)

    def driver_variables(self):
        return ["TOY", "TOY_SET*"]

    def driver_environment(self, library):
        return {"TOY_DRIVER": library}
