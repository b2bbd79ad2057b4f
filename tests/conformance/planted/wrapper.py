"""A session that passes everything on to a real one, with hooks where a planted fault can go wrong."""

import dataclasses
import weakref

from xbackend.plugin import COMPLETE, QUEUED, ForwardingSession, Kernel

_natives = []  # never released, whatever state a fault has left them in


class Line:
    """A queue handle."""

    def __init__(self, native, out_of_order, profiling):
        self.native, self.out_of_order, self.profiling = native, out_of_order, profiling
        _natives.append(native)


class Ticket:
    """An event handle. Only the suite holds it, so a fault can see when it is released."""

    def __init__(self, command):
        self.command = command
        command.ticket = weakref.ref(self)


@dataclasses.dataclass(eq=False)
class Command:
    kind: str
    queue: object = None
    """The native queue. `line` refers weakly to its handle."""
    line: object = None
    wait_for: list = dataclasses.field(default_factory=list)
    args: dict = dataclasses.field(default_factory=dict)
    native: object = None
    ticket: object = None
    array: object = None


class WrappedKernel(Kernel):
    def __init__(self, session, native, name):
        self.session, self.native, self.name, self.arguments = session, native, name, []
        self.max_local_size = native.max_local_size

    def launch(self, queue, arguments, global_size, local_size, global_offset, wait_for):
        self.arguments = arguments
        details = {"native": self.native, "owner": weakref.ref(self), "values": list(arguments)}
        return self.session.ticket("kernel", queue, wait_for, size=global_size, local=local_size, **details)


class Wrapper(ForwardingSession):
    """Has no fault itself. `receive` sees every command, and `submit` gives one to the driver."""

    def __init__(self, inner):
        super().__init__(inner)
        self.history = []

    @staticmethod
    def reaches(check, backend):
        """The OpenCL plugin's own checks call the C API, which needs the binding's own handles."""
        return check.runs_on(backend) and "opencl" not in check.backends

    @staticmethod
    def faultless():
        return Wrapper

    def receive(self, command):
        self.submit(command)

    def submit(self, command):
        events, args = [other.native for other in command.wait_for], command.args
        if command.kind == "kernel":
            launch = args["native"].launch
            command.native = launch(command.queue, args["values"], args["size"], args["local"], None, events)
        else:
            owner = self.inner.maps if command.kind in ("map", "unmap") else self.inner
            command.native = getattr(owner, command.kind)(command.queue, **args, wait_for=events)
            if command.kind == "map":
                command.array, command.native = command.native
        _natives.append(command.native)

    def skip(self, command):
        """Keep the command's place in the order, and do nothing."""
        self.submit(stand_in := dataclasses.replace(command, kind="marker", args={}))
        command.native = stand_in.native

    def complete_at_once(self, command):
        command.native = self.inner.native_events.user_event()
        self.inner.native_events.set_user_event(command.native, COMPLETE)

    def ticket(self, kind, queue, wait_for, **args):
        command = Command(
            kind, queue.native, weakref.ref(queue), [ticket.command for ticket in wait_for], args
        )
        ticket = Ticket(command)
        self.receive(command)
        self.history.append(command)
        return ticket

    def state(self, command):
        return QUEUED if command.native is None else self.inner.status(command.native)

    def create_queue(self, *, out_of_order=False, profiling=False):
        return Line(
            self.inner.create_queue(out_of_order=out_of_order, profiling=profiling), out_of_order, profiling
        )

    def write(self, queue, memory, offset, source, wait_for):
        return self.ticket("write", queue, wait_for, memory=memory, offset=offset, source=source)

    def read(self, queue, memory, offset, target, wait_for):
        return self.ticket("read", queue, wait_for, memory=memory, offset=offset, target=target)

    def copy(self, queue, target, target_offset, source, source_offset, nbytes, wait_for):
        ends = {"target_offset": target_offset, "source_offset": source_offset}
        return self.ticket("copy", queue, wait_for, target=target, source=source, nbytes=nbytes, **ends)

    def fill(self, queue, memory, offset, nbytes, pattern, wait_for):
        return self.ticket(
            "fill", queue, wait_for, memory=memory, offset=offset, nbytes=nbytes, pattern=pattern
        )

    def marker(self, queue, wait_for):
        return self.ticket("marker", queue, wait_for)

    def barrier(self, queue, wait_for):
        return self.ticket("barrier", queue, wait_for)

    def map(self, queue, memory, offset, nbytes, mode, wait_for):
        ticket = self.ticket("map", queue, wait_for, memory=memory, offset=offset, nbytes=nbytes, mode=mode)
        return ticket.command.array, ticket

    def unmap(self, queue, memory, array, wait_for):
        return self.ticket("unmap", queue, wait_for, memory=memory, array=array)

    def kernel(self, program, name):
        return WrappedKernel(self, self.inner.kernel(program, name), name)

    def flush(self, queue):
        self.inner.flush(queue.native)

    def finish(self, queue):
        self.inner.finish(queue.native)

    def wait(self, events):
        self.inner.wait([ticket.command.native for ticket in events])

    def status(self, event):
        return self.state(event.command)

    def profile(self, event):
        return self.inner.profile(event.command.native)

    def user_event(self):
        return Ticket(Command("user_event", native=self.inner.native_events.user_event()))

    def set_user_event(self, event, status):
        self.inner.native_events.set_user_event(event.command.native, status)

    def set_callback(self, event, status, callback):
        ticket = weakref.ref(event)
        self.inner.native_events.set_callback(
            event.command.native, status, lambda _, given: callback(ticket(), given)
        )

    def event_origin(self, event):
        origin, command = self.inner.native_events.event_origin(event.command.native), event.command
        return (
            origin._replace(queue=command.line())
            if command.line and origin.queue == command.queue
            else origin
        )


class IgnoresGates(Wrapper):
    """Nothing is ever held back, so a check that needs a gate has no set-up."""

    def receive(self, command):
        command.wait_for = [other for other in command.wait_for if other.kind != "user_event"]
        self.submit(command)
        self.inner.wait([command.native])
