"""What both sides of each case compute, and how it is checked."""

import numpy as np

SMALL, MEDIUM, BLOCK, LARGE = 64, 128 * 1024 // 4, 16 * 2**20 // 4, 256 * 2**20 // 4
RAMP = np.arange(MEDIUM, dtype="u4")
SOURCE = """
kernel void add(global const uint *x, global uint *y, uint k) {
    y[get_global_id(0)] = x[get_global_id(0)] + k;
}
kernel void via(global uint *x, global volatile uint *block, uint k) {
    block[get_global_id(0)] = x[get_global_id(0)] + k;
    x[get_global_id(0)] = block[get_global_id(0)];
}
kernel void square(global const uint *x, global uint *y) {
    y[get_global_id(0)] = x[get_global_id(0)] * x[get_global_id(0)];
}
"""


def equal(actual, expected):
    if not np.all(actual == expected):
        raise AssertionError(f"expected {expected}, got {actual}")


class Side:
    """Each case returns the work to time, and its check. Subclasses supply the untimed helpers."""

    def __init__(self):
        self.small = [self.zeros(SMALL) for _ in range(2)]
        self.medium = [self.zeros(MEDIUM) for _ in range(2)]
        self.hosts = {}
        self.stamp = 0

    def chain(self, launches, repeats=1):
        """A check that k = 0, 1, ... were added to the first small buffer, in an even number of launches."""
        total = int(self.read(self.small[0], SMALL)[0]) + repeats * sum(range(launches))
        return lambda: equal(self.read(self.small[0], SMALL), total % 2**32)

    def host(self, kind, count, slot=0):
        if (kind, count, slot) not in self.hosts:
            self.hosts[kind, count, slot] = self.pinned(count) if kind == "pinned" else np.ones(count, "u4")
        return self.hosts[kind, count, slot]

    def large(self):
        if not hasattr(self, "_large"):
            self._large = self.zeros(LARGE)
        return self._large

    def upload(self, kind):
        array, buffer = self.host(kind, LARGE), self.large()
        array[:] = self.stamp = self.stamp + 1
        return lambda: self.write(buffer, array), lambda: equal(self.read(buffer, LARGE), self.stamp)

    def download(self, kind):
        array, buffer = self.host(kind, LARGE), self.large()
        array[:] = self.stamp = self.stamp + 1
        self.write(buffer, array)
        array[:] = 0
        return lambda: self.read_into(array, buffer), lambda: equal(array, self.stamp)

    def read(self, buffer, count):
        self.read_into(array := np.empty(count, "u4"), buffer)
        return array

    def round_trip_arrays(self, rounds):
        source, result = self.host("pinned", MEDIUM), self.host("pinned", MEDIUM, 1)
        source[:], result[:] = RAMP, 0
        return source, result, lambda: equal(result, RAMP + rounds - 1)
