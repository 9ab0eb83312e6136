import errno
import signal

import pytest

from qiren.dnnlib.files import append_line, atomic_write


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match=r"No space left.*model"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left")
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_the_new_file_appears_only_when_whole(tmp_path):
    path = tmp_path / "model"
    with atomic_write(path, durable=True) as file:
        file.write(b"new")
        assert not path.exists()
    assert path.read_bytes() == b"new"


def test_a_line_that_does_not_fit_leaves_no_half(tmp_path):
    resource = pytest.importorskip("resource")
    path, limits = tmp_path / "log", resource.getrlimit(resource.RLIMIT_FSIZE)
    append_line(path, "first")
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (9, limits[1]))
        with pytest.raises(OSError, match="log"):
            append_line(path, "second")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    append_line(path, "third")
    assert path.read_text() == "first\nthird\n"
