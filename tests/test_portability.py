"""What can be known here of other platforms, and the boundary between the core and its users."""

import ast
import functools
import json
import os
import re
from pathlib import Path

import pytest

import xbackend as xb
import xbackend.plugin
import xbackend.testing

ROOT = Path(__file__).parents[1]

# Python on Windows has none of these. Modules that choose by `sys.platform` are imported first.
WITHOUT_POSIX = """
import asyncio, faulthandler, os, platformdirs, signal, subprocess, sys
for name in '''SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2 SIGWINCH
        alarm setitimer pthread_kill pthread_sigmask sigwait'''.split():
    delattr(signal, name)
for name in '''fork register_at_fork killpg setsid getpgid pread pwrite sched_getaffinity sysconf nice getuid
        geteuid pipe2 RTLD_NOW RTLD_NOLOAD'''.split():
    delattr(os, name)
del faulthandler.register
sys.modules.update(resource=None, fcntl=None, dpctl=None)
# Windows has its own versions of these two, which are chosen by `sys.platform` too.
subprocess.Popen.kill = lambda popen: popen.send_signal(9)
import xbackend._base.child
xbackend._base.child._kill_when_closed = lambda pipe, group: None
"""


@pytest.fixture
def without_posix(python, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_POSIX)
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    assert "AttributeError" in python("import os; os.fork", PYTHONPATH=path).stderr
    return lambda *arguments: python(["-m", "xbackend", *arguments], PYTHONPATH=path)


def test_the_commands_need_no_posix(without_posix, tmp_path):
    device = dict.fromkeys(("backend", "name", "platform", "driver_version", "selector"), "x")
    run = {"device": device, "results": [{"id": "driver.a.b", "level": "driver", "outcome": "pass"}]}
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "seed": 0, "runs": [run]}))
    for command in ("devices opencl", "doctor", "cache info", "cache clear", "compare r.json r.json"):
        done = without_posix(*command.split())
        assert done.returncode == 0, done


def test_the_suite_works_without_posix_or_says_why_not(without_posix):
    done = without_posix("conformance", "opencl:0", "-k", "copy.overlap")
    assert "Traceback" not in done.stdout + done.stderr
    assert done.returncode == 0 or (done.returncode == 2 and "POSIX" in done.stderr), done


@functools.cache
def private_names_of_the_core():
    """Attributes and methods with a leading underscore, in the classes that the core exports."""
    exported = [getattr(module, name) for module in (xb, xb.plugin, xb.testing) for name in module.__all__]
    classes = {base.__name__ for cls in exported if isinstance(cls, type) for base in cls.__mro__}
    names = set()
    for path in ROOT.glob("xbackend/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef) and node.name in classes:
                names.update(re.findall(r"(?:def |self\.)(_[a-z]\w*)", ast.unparse(node)))
    return names


@pytest.mark.parametrize("folder", ["conformance", "backends", "examples"])
def test_no_private_name_of_the_core_is_used(folder):
    """import-linter sees imports. This sees attributes too, and the scripts that checks run."""
    private = private_names_of_the_core()
    assert private
    for path in (ROOT / folder).glob("**/*.py"):
        text = path.read_text()
        assert not re.findall(r"\b(?:xbackend|xb)(?:\.[a-z]+)*(?:\.| import .*\b)_[a-z]\w*", text), path
        own = set(re.findall(r"(?:def |self\.)(_[a-z]\w*)", text))
        used = set(
            re.findall(r"(?<!\bself)(?<!\bos)(?<!\.)\.(_[a-z]\w*)", re.sub(r"(?m)^\s*from .*", "", text))
        )
        assert not used & private - own, path
