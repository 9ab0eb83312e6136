"""A job runs whatever becomes of the kernel's build, and one line says how."""

import functools
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

from qiren import ReuploadingCircuit, UserError
from qiren.quantum.simulators import native
from qiren.torch_utils import native_code

NATIVE = "Circuits run on the native kernel."
JOB = """
import qiren, torch
layer = qiren.ReuploadingCircuit(1, backend="native")
torch.nn.init.zeros_(layer.weights)
print(layer(torch.ones(1)).item())
"""


@pytest.fixture(autouse=True)
def nothing_built(private_cache):
    (private_cache / "kernels").unlink()


@pytest.fixture
def run_afresh(monkeypatch, caplog):
    """Runs a circuit as a new process would, checks its values, and gives the logged lines."""

    def run(backend="auto"):
        for name in ("_kernel", "_say_once"):
            monkeypatch.setattr(native, name, functools.cache(getattr(native, name).__wrapped__))
        caplog.clear()
        layer, angles = ReuploadingCircuit(1, backend=backend), torch.randn(5, 1)
        first, second = layer(angles), layer(angles)
        layer.backend = "torch"
        torch.testing.assert_close([first, second], [layer(angles)] * 2)
        return caplog.messages

    return run


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Puts a shell script in front of the real compiler."""

    def install(script):
        path = tmp_path / "my compiler"
        path.write_text(f'#!/bin/sh\n{script}\nexec c++ "$@"\n')
        path.chmod(0o755)
        monkeypatch.setenv("CXX", f"'{path}'")

    return install


def start(repository, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", JOB], cwd=repository, **pipes, **options)


def test_it_is_built_once_for_each_cpu_and_source(run_afresh, private_cache, monkeypatch, tmp_path):
    assert run_afresh() == [NATIVE]
    assert run_afresh() == []
    monkeypatch.setattr(native_code, "_machine", lambda: ["another CPU"])
    assert run_afresh() == [NATIVE]
    (tmp_path / "kernel.cpp").write_bytes(native._SOURCE.read_bytes() + b"\n")
    monkeypatch.setattr(native, "_SOURCE", tmp_path / "kernel.cpp")
    assert run_afresh() == [NATIVE]
    assert len([*private_cache.glob("kernels/*")]) == 3


def test_without_a_compiler_it_runs_in_torch(run_afresh, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    (line,) = run_afresh()
    assert "plain torch" in line and "no C++ compiler" in line
    with pytest.raises(UserError, match=r"no C\+\+ compiler"):
        run_afresh("native")


def test_a_failing_compiler_is_quoted(run_afresh, compiler):
    compiler("echo 'fatal error: no room'; exit 1")
    (line,) = run_afresh()
    assert "plain torch" in line and "(fatal error: no room)" in line


def test_a_failed_build_is_not_repeated_until_a_day_or_another_compiler(
    run_afresh, compiler, private_cache, tmp_path
):
    calls = tmp_path / "calls"
    compiler(f"printf x >> '{calls}'; echo 'error: no room'; exit 1")
    run_afresh()
    (line,) = run_afresh()
    assert calls.read_text() == "xx" and "(error: no room); to try again, delete" in line
    for note in private_cache.glob("kernels/*"):
        os.utime(note, (0, time.time() - 25 * 3600))
    run_afresh()
    assert calls.read_text() == "xxxx"
    compiler("")
    assert run_afresh() == [NATIVE]


def test_a_library_that_another_machine_stored_meanwhile_is_never_replaced(
    run_afresh, compiler, private_cache
):
    run_afresh()
    (library,) = private_cache.glob("kernels/*")
    inode, aside = library.stat().st_ino, library.rename(private_cache / "aside")
    compiler(f"mv '{aside}' '{library}'")
    assert run_afresh() == [NATIVE]
    assert [x.stat().st_ino for x in private_cache.glob("kernels/*")] == [inode]


def test_without_openmp_it_runs_on_one_thread(run_afresh, compiler):
    compiler('case "$*" in *-fopenmp*) exit 1;; esac')
    (line,) = run_afresh()
    assert "native kernel, on one thread" in line


def test_a_cache_that_cannot_be_written_is_done_without(run_afresh, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("QIREN_CACHE_DIR", str(tmp_path / "file"))
    assert run_afresh() == [NATIVE]


def test_a_library_that_was_cut_short_is_built_again(run_afresh, private_cache, monkeypatch):
    run_afresh()
    (library,) = private_cache.glob("kernels/*")
    # Elsewhere, because this process has the first one mapped.
    damaged = private_cache / "other" / "kernels" / library.name
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(library.read_bytes()[:5000])
    monkeypatch.setenv("QIREN_CACHE_DIR", str(private_cache / "other"))
    assert run_afresh() == [NATIVE]
    assert run_afresh() == []


@pytest.mark.slow
def test_a_killed_build_holds_up_nothing(run_afresh, compiler, repository, tmp_path, monkeypatch):
    started = tmp_path / "started"
    compiler(f"echo half > built.so; touch '{started}'; sleep 3; exit 1")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with start(repository, start_new_session=True, env=environment) as job:
        while not started.exists():
            assert job.poll() is None
            time.sleep(0.05)
        os.killpg(job.pid, signal.SIGKILL)
    monkeypatch.delenv("CXX")
    assert run_afresh() == [NATIVE]


@pytest.mark.slow
def test_two_processes_build_at_once(compiler, repository, private_cache, tmp_path):
    # Each compiler waits until the other has started.
    both = f"[ $(ls '{tmp_path}' | grep -c started) -ge 2 ]"
    compiler(
        f"touch '{tmp_path}'/started$$; for i in $(seq 600); do {both} && break; sleep 0.1; done"
    )
    jobs = [start(repository), start(repository)]
    assert [job.communicate() for job in jobs] == [("1.0\n", NATIVE + "\n")] * 2
    assert {x.suffix for x in private_cache.glob("kernels/*")} == {".so"}
