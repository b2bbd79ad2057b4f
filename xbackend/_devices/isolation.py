"""Runs a function in a child process, so that a driver that crashes or hangs takes nothing else with it."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from .._base.errors import BackendUnavailable, Error

T = TypeVar("T")

ANSWER = b"\0answer\0"  # parts the answer from what Python printed as it started


def in_child(function: Callable[[str], T], argument: str, timeout: float = 90) -> T:
    """Whatever goes wrong there is raised here as an `Error`."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}._child"],
            input=pickle.dumps((function, argument)),
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise BackendUnavailable(f"{argument} did not answer in {timeout:g} s") from None
    except OSError as error:
        raise BackendUnavailable(f"no process could be started for {argument}: {error}") from error
    _, answered, answer = done.stdout.partition(ANSWER)
    if not answered:
        how = f"signal {-done.returncode}" if done.returncode < 0 else f"exit code {done.returncode}"
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BackendUnavailable(f"{argument} crashed with {how}" + (f": {last_words}" if last_words else ""))
    reply: tuple[T | Error, str] = pickle.loads(answer)
    result, cause = reply
    if isinstance(result, Error):
        raise result from Error(cause) if cause else None
    return result
