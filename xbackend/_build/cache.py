"""The disk cache: one checksummed file for each entry, written aside and renamed.

There is no lock. An entry that is damaged or gone is a miss, and a failed write is ignored.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import time

import platformdirs

from .._base.digest import digest
from .._base.errors import ArgumentError

_DEFAULT_LIMIT = 1 << 30
_OWNED = re.compile(r"[0-9a-f]{64}\.(entry|[0-9a-f]{16}\.partial)")
_ABANDONED_AFTER = 3600  # seconds
_CHECKSUM = hashlib.sha256().digest_size


class Cache:
    """Keys come from `digest`."""

    def __init__(self) -> None:
        self.folder = os.path.abspath(os.path.join(_root(), "kernels"))
        self.limit = _limit()
        # Listing the folder is slow, so it happens at the first write and then after each share of the limit.
        self._allowance = 0

    def get(self, key: str) -> bytes | None:
        if not self.limit:
            return None
        path = self._path(key)
        try:
            with open(path, "rb") as file:
                checksum, data = file.read(_CHECKSUM), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, data):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # the least recently used go first
        return data

    def put(self, key: str, data: bytes) -> None:
        size = _CHECKSUM + len(data)
        if size > self.limit:
            return
        partial = os.path.join(self.folder, f"{key}.{os.urandom(8).hex()}.partial")
        try:
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            with open(partial, "xb") as file:
                file.write(_checksum(key, data) + data)
            os.replace(partial, self._path(key))
        except OSError:
            _remove(partial)
            return
        self._allowance -= size
        if self._allowance < 0:
            self._trim()

    def files(self) -> dict[str, os.stat_result]:
        """Return the cache's own files. The folder may hold others."""
        found = {}
        with contextlib.suppress(OSError), os.scandir(self.folder) as entries:
            for entry in entries:
                if _OWNED.fullmatch(entry.name):
                    with contextlib.suppress(OSError):
                        found[entry.path] = entry.stat(follow_symlinks=False)
        return found

    def _path(self, key: str) -> str:
        return os.path.join(self.folder, f"{key}.entry")

    def _trim(self) -> None:
        files = self.files()
        total = sum(status.st_size for status in files.values())
        share = self.limit // 16
        for path, status in sorted(files.items(), key=lambda item: item[1].st_mtime_ns):
            abandoned = path.endswith(".partial") and time.time() - status.st_mtime > _ABANDONED_AFTER
            if (total > self.limit - share or abandoned) and _remove(path):
                total -= status.st_size
        self._allowance = share


def command(action: str) -> int:
    """Run `xbackend cache info` or `xbackend cache clear`, and return the exit code."""
    cache = Cache()
    files = cache.files()
    size = _readable(sum(status.st_size for status in files.values()))
    if action == "info":
        limit = _readable(cache.limit) if cache.limit else "0 (the cache is off)"
        print(f"folder   {cache.folder}\nentries  {len(files)}\nsize     {size}\nlimit    {limit}")
        return 0
    if left := [path for path in files if not _remove(path)]:
        print(f"could not remove {len(left)} of {len(files)} entries from {cache.folder}: is it read-only?")
        return 1
    print(f"removed {len(files)} entries ({size}) from {cache.folder}")
    return 0


def _root() -> str:
    if chosen := os.environ.get("XBACKEND_CACHE_DIR"):
        return os.path.expanduser(chosen)
    return platformdirs.user_cache_dir("xbackend")


def _limit() -> int:
    if not (text := os.environ.get("XBACKEND_CACHE_SIZE", "").strip()):
        return _DEFAULT_LIMIT
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])I?)?B?", text.upper())):
        raise ArgumentError(
            f"XBACKEND_CACHE_SIZE={text} is not a size; write it like 500M or 2G, or 0 for no cache"
        )
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))


def _checksum(key: str, data: bytes) -> bytes:
    return bytes.fromhex(digest(key, data))


def _remove(path: str) -> bool:
    """Try to remove a file, and return whether it is gone."""
    with contextlib.suppress(OSError):
        os.remove(path)
    return not os.path.lexists(path)


def _readable(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"
