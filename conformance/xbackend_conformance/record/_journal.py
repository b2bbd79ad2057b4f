"""The record's storage: memory that the runner shares, so that it outlives a worker that hangs or crashes.

Appending takes no lock and keeps the GIL. A callback that gave up the GIL here, with its driver's lock held,
could deadlock a driver that has no fault.
"""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import pickle

from .steps import Entry

CAPACITY = 64 << 20


class Journal:
    def __init__(self, fd: int = -1) -> None:
        """Map a file, and extend it first if it is empty. With no file, the memory is private."""
        if fd >= 0 and not os.fstat(fd).st_size:
            os.ftruncate(fd, CAPACITY)
        self._memory = mmap.mmap(fd, CAPACITY)

    def append(self, entry: Entry) -> None:
        try:
            self._memory.write(pickle.dumps(tuple(entry)))
        except ValueError:  # it is full, which a last byte that is not zero tells the reader
            self._memory.seek(CAPACITY)
            self._memory[-1] = 1

    def clear(self) -> None:
        used = self._memory.tell()
        self._memory[:used] = bytes(used)
        self._memory.seek(0)

    def read(self) -> tuple[list[Entry], bool]:
        """Return the entries, and whether none is missing."""
        entries, position, end = [], 0, self._end()
        stream = io.BytesIO(self._memory[:end])
        with contextlib.suppress(Exception):  # a driver's stray write can turn these bytes into anything
            while self._memory[position]:
                entries.append(Entry(*pickle.load(stream)))
                position = stream.tell()
        return entries, position < CAPACITY and not self._memory[position] and not self._memory[-1]

    def close(self) -> None:
        self._memory.close()

    def _end(self) -> int:
        """Find the end of the entries by a run of zeros that is longer than any entry contains."""
        end = self._memory.find(bytes(1 << 17), 0)
        return CAPACITY if end < 0 else end
