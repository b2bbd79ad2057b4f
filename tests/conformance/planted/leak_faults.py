"""Memory that a driver keeps."""

import ctypes
import mmap

from xbackend.plugin import ForwardingSession

from .call_faults import Mended
from .faults import plant

_kept = []
malloc = ctypes.CDLL(None).malloc


class Plain(ForwardingSession):
    """The usual wrapper keeps every command, and so leaks by itself."""

    @staticmethod
    def reaches(check, backend):
        return not check.backends

    @staticmethod
    def faultless():
        return Plain


@plant("leak.commands[*] leak.dependencies leak.profiled_commands leak.objects[buffer]")
class LeaksTheSmallestBlockInEachWait(Plain):
    def wait(self, events):
        malloc(1)
        self.inner.wait(events)


@plant(" ".join(f"leak.objects[{kind}]" for kind in ("queue", "kernel", "view", "image", "sampler")))
class KeepsItsObjects(Plain):
    def create_queue(self, **options):
        _kept.append(queue := self.inner.create_queue(**options))
        return queue

    def kernel(self, program, name):
        _kept.append(kernel := self.inner.kernel(program, name))
        return kernel

    def view(self, *arguments):
        _kept.append(view := self.inner.view(*arguments))
        return view

    def create_image(self, *arguments):
        _kept.append(image := self.inner.images.create_image(*arguments))
        return image

    def create_sampler(self, *arguments):
        _kept.append(sampler := self.inner.images.create_sampler(*arguments))
        return sampler


@plant("leak.objects[context] leak.objects[program]")
class LeavesAMapBehind(Plain):
    """Its pages are never touched, so only the address space shows it."""

    def build(self, source, options):
        _kept.append(mmap.mmap(-1, 1 << 20))
        return self.inner.build(source, options)

    def close(self):
        _kept.append(mmap.mmap(-1, 1 << 20))
        self.inner.close()


@plant("leak.commands_without_event leak.callbacks leak.svm leak.usm")
class LeaksInEachCall(Mended):
    @classmethod
    def call(cls, call):
        malloc(64)
        return call()
