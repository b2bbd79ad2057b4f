"""The disk cache."""

import json
import os
import subprocess
import sys

import pytest

import xbackend as xb
from xbackend._base.digest import digest
from xbackend._build import cache
from xbackend._build.cache import Cache

SOURCE = """#ifdef __OPENCL_VERSION__
kernel void a(global int *out) { out[0] = 1; }
kernel void b(global int *out) { out[0] = 2; }
kernel void c(global int *out) { out[0] = 3; }
#endif"""
SCRIPT = f"""
import json, sys, xbackend as xb
with xb.open() as ctx:
    program, out, results = ctx.program({SOURCE!r}), ctx.empty(1, "i4"), []
    for name in "abc":
        program[name](out, global_size=1)
        results.append(int(out.get()[0]))
        print(name, file=sys.stderr, flush=True)
    print(json.dumps([results, ctx.build_stats._asdict(), "clang.cindex" in sys.modules]))
"""


@pytest.fixture
def use(opencl, answer):
    """Runs the kernels in a new context, and returns its counters."""

    def run(ahead=(), **arguments):
        with xb.open(opencl) as ctx:
            program = ctx.program(SOURCE, **arguments)
            if ahead:
                program.build(*ahead).wait()
            assert [answer(ctx, program[name])[0] for name in "abc"] == [1, 2, 3]
            return ctx.build_stats

    return run


def test_a_second_process_neither_parses_nor_builds(ctx, selector, python):
    ctx.program(SOURCE).build().wait()
    results, stats, loaded_libclang = json.loads(python(SCRIPT, XBACKEND=selector).stdout)
    assert (results, loaded_libclang) == ([1, 2, 3], False)
    assert (stats["signature_hits"], stats["probes"]) == (1, 0)
    assert stats["builds"] == (0 if "binaries" in ctx.device.capabilities else 3)


def test_batches_and_single_builds_serve_each_other(one, needs, use):
    needs(one, "binaries")
    assert use(ahead="ab").builds == 2
    again = use(ahead="abc")
    assert (again.builds, again.cache_hits) == (0, 2)
    alone = use()
    assert (alone.builds, alone.cache_hits) == (0, 2)


def test_the_key_has_the_defines_options_and_driver(use, monkeypatch):
    use(ahead="abc")
    for arguments in ({"defines": {"A": 1}}, {"options": ["-cl-mad-enable"]}):
        stats = use(ahead="abc", **arguments)
        assert (stats.builds, stats.parses) == (1, 1)
    monkeypatch.setattr(
        xb.Context, "device", property(lambda self: self._device._replace(driver_version="next"))
    )
    stats = use(ahead="abc")
    assert (stats.builds, stats.parses) == (1, 1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    ],
    ids=["emptied", "truncated", "one bit"],
)
def test_damaged_entries_are_replaced(use, cache_dir, damage):
    cold = use(ahead="abc")
    for path in cache_dir.rglob("*.entry"):
        path.write_bytes(damage(path.read_bytes()))
    assert use(ahead="abc") == cold
    assert use(ahead="abc").parses == 0


def test_a_binary_that_the_driver_refuses_is_built_again(one, needs, use, cache_dir):
    needs(one, "binaries")
    use(ahead="abc")
    (binary,) = [path.stem for path in cache_dir.rglob("*.entry") if Cache().get(path.stem).startswith(b"=")]
    Cache().put(binary, b"=not a binary")
    assert use(ahead="abc").builds == 1


def test_several_processes_with_one_killed(opencl, use):
    env = os.environ | {"XBACKEND": opencl}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-P", "-c", SCRIPT]  # the same installation as this process
    victim, *others = (subprocess.Popen(command, env=env, **pipes) for _ in range(3))
    with victim:
        victim.stderr.readline()
        victim.kill()
    outputs = [process.communicate(timeout=120)[0] for process in others]
    assert [json.loads(output)[0] for output in outputs] == [[1, 2, 3]] * 2
    assert use().parses == 0


def test_nowhere_to_write(opencl, python, tmp_path):
    """Not even root can make a folder under a file."""
    (tmp_path / "file").touch()
    home = tmp_path / "file" / "home"
    places = {"HOME": home, "XDG_CACHE_HOME": None, "XBACKEND_CACHE_DIR": None, "POCL_CACHE_DIR": tmp_path}
    done = python(SCRIPT, XBACKEND=opencl, **places)
    assert done.stderr.split() == ["a", "b", "c"]
    assert json.loads(done.stdout)[0] == [1, 2, 3]


def test_the_least_recently_used_go_when_the_limit_is_reached(monkeypatch):
    monkeypatch.setenv("XBACKEND_CACHE_SIZE", "64K")
    store = Cache()
    for i in range(40):
        store.put(digest(str(i)), bytes(4000))
        os.utime(store._path(digest(str(i))), (i, i))
        assert store.get(digest("0")) == bytes(4000)
        assert sum(status.st_size for status in store.files().values()) <= 64 << 10
    assert store.get(digest("1")) is None
    assert store.get(digest("39")) is not None


def test_a_limit_of_zero_turns_it_off_and_nonsense_is_refused(use, cache_dir, monkeypatch):
    monkeypatch.setenv("XBACKEND_CACHE_SIZE", "0")
    use(ahead="abc")
    assert not cache_dir.exists()
    monkeypatch.setenv("XBACKEND_CACHE_SIZE", "plenty")
    with pytest.raises(xb.ArgumentError, match="XBACKEND_CACHE_SIZE=plenty"):
        use()


def test_info_and_clear_touch_only_the_caches_own_files(cache_dir, capsys):
    assert cache.command("clear") == 0
    for key in "ab":
        Cache().put(digest(key), b"data")
    strangers = [
        cache_dir / "notes.txt",
        cache_dir / "kernels" / "mine.cl",
        cache_dir / "kernels" / "x.entry",
    ]
    for path in strangers:
        path.touch()
    assert cache.command("info") == 0
    assert f"{cache_dir / 'kernels'}\nentries  2\n" in capsys.readouterr().out
    assert cache.command("clear") == 0
    assert {path for path in cache_dir.rglob("*") if path.is_file()} == set(strangers)
