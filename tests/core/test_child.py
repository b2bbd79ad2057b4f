"""The one way to run a child process."""

import os
import select
import signal
import subprocess
import sys
import threading

import pytest

from xbackend._base.child import Child, ChildCrashed, ChildHung, run_function, run_program

SERVER = """
import ctypes, os, signal, sys

class Server:
    def __init__(self, total=0):
        self.total = int(total)
    def add(self, more):
        self.total += more
        return self.total
    def echo(self, data):
        print("noise")
        return data
    def modules(self):
        return set(sys.modules)
    def crash(self):
        print("last words")
        os.kill(os.getpid(), signal.SIGTERM)
    def hang(self, fd=None):
        print("stuck")
        if fd is not None:
            os.fork()
            os.write(fd, b".")
        ctypes.PyDLL(None).pause()  # with the GIL held
    def interrupt(self):
        os.kill(os.getppid(), signal.SIGINT)
        signal.pause()
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "child_server.py").write_text(SERVER)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("child_server").Server
    del sys.modules["child_server"]


def test_calls_keep_state_and_carry_errors_output_and_large_data(server):
    with Child(server, 5, standalone=True) as child:
        data = os.urandom(3 << 20)
        child.send(server.echo, data)
        child.send(server.echo, data[::-1])
        assert (child.receive(30), child.receive(30)) == (data, data[::-1])
        assert (child.output(), child.output()) == ("noise\nnoise", "")
        with pytest.raises(TypeError, match="unsupported operand"):
            child.call(server.add, "text")
        assert [child.call(server.add, 1), child.call(server.add, 2)] == [6, 8]
        assert not {"xbackend", "site", "subprocess"} & child.call(server.modules)
    assert not child.alive


def test_the_error_of_the_factory_is_raised(server):
    with Child(server, "x") as child, pytest.raises(ValueError, match="invalid literal"):
        child.call(server.add, 1)


def test_a_crash_and_a_hang_are_told_apart(server):
    with pytest.raises(ChildCrashed, match="killed by SIGTERM") as crash:
        Child(server).call(server.crash)
    assert (crash.value.output, crash.value.returncode) == ("last words", -signal.SIGTERM)
    child = Child(server)
    child.wait_started()
    with pytest.raises(ChildHung, match=r"did not answer in 0\.1 s"):
        child.call(server.hang, timeout=0.1)
    assert not child.alive


def test_an_idle_child_ends_and_another_thread_can_kill_a_busy_one(server):
    with Child(server, idle=0.01) as child:
        child.wait_started()
        with pytest.raises(ChildCrashed, match="exited with code 0"):
            child.receive()
    with Child(server) as child, pytest.raises(ChildCrashed, match="SIGKILL"):
        threading.Thread(target=child.kill).start()
        child.call(server.hang)


def test_ctrl_c_ends_the_child(server):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    child = Child(server)
    with pytest.raises(KeyboardInterrupt):
        child.call(server.interrupt)
    signal.signal(signal.SIGINT, previous)
    assert not child.alive


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "pass"])
def test_hung_descendants_end_with_the_parent(server, tmp_path, ending):
    ours, theirs = os.pipe()
    script = f"""
import os, runpy, child_server
Child = runpy.run_path({sys.modules[Child.__module__].__file__!r})["Child"]
ready, fd = os.pipe()
child = Child(child_server.Server, pass_fds=[fd, {theirs}])
child.send(child_server.Server.hang, fd)
os.read(ready, 1), os.read(ready, 1)
{ending}"""
    command = [sys.executable, "-X", "dev", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, pass_fds=[theirs], capture_output=True, timeout=60)
    os.close(theirs)
    assert done.stderr == b""
    assert select.select([ours], [], [], 30)[0] and os.read(ours, 1) == b""
    os.close(ours)


def test_a_function_runs_in_a_changed_environment_that_prints_at_start(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('hello')")
    monkeypatch.setenv("GONE", "1")
    environment = {"PYTHONPATH": str(tmp_path), "GONE": None}
    assert run_function(os.getenv, "GONE", "unset", timeout=60, environment=environment) == "unset"


def test_programs():
    done = run_program(["sh", "-c", "cat; echo $A; echo b >&2; exit 3"], timeout=60, environment={"A": "a"})
    assert (done.returncode, done.stdout, done.stderr) == (3, "a\n", "b\n")
    with pytest.raises(ChildHung):
        run_program(["sleep", "100"], timeout=0.05)
    with pytest.raises(FileNotFoundError):
        run_program(["/nowhere/program"], timeout=1)
