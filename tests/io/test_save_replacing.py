"""What `save` does to the place where it writes: a failure changes nothing there."""

import errno
import os
import stat
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import SAMPLE

import msparse as ms


@pytest.mark.parametrize("name", ["m.npz", "m.mtx", "m.mtx.gz", "m.mtx.bz2"])
@pytest.mark.parametrize("room", [0, 100, 20_000])
def test_running_out_of_room_leaves_the_old_file(tmp_path, name, room):
    resource = pytest.importorskip("resource")
    path, limits = tmp_path / name, resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_bytes(b"old")
    large = np.random.default_rng(0).random((100, 100))
    with pytest.raises(OSError, match=name) as caught:  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            ms.save(path, large)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {name: b"old"}


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_late_failure_leaves_the_old_file(tmp_path, monkeypatch, step, error):
    def fail(*_):
        raise error

    (tmp_path / "old.npz").write_bytes(b"old")
    monkeypatch.setattr(os, step, fail)
    for name in "old.npz", "new.npz":
        with pytest.raises(type(error)):
            ms.save(tmp_path / name, SAMPLE)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"old.npz": b"old"}


def test_places_that_cannot_take_a_file(tmp_path):
    (tmp_path / "folder.npz").mkdir()
    (tmp_path / "loop.npz").symlink_to("loop.npz")
    causes = {"absent/m.npz": errno.ENOENT, "folder.npz": errno.EISDIR, "loop.npz": errno.ELOOP}
    for name, cause in causes.items():
        with pytest.raises(OSError, match=name) as caught:
            ms.save(tmp_path / name, SAMPLE)
        assert caught.value.errno == cause
    assert {file.name for file in tmp_path.rglob("*")} == {"folder.npz", "loop.npz"}


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    path = tmp_path / "m.npz"
    path.write_bytes(b"old")
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # as it is for root
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match=r"m\.npz"):
        ms.save(path, SAMPLE)
    assert path.read_bytes() == b"old"


def test_permissions_are_those_of_writing_in_place(tmp_path):
    path, plain = tmp_path / "m.npz", tmp_path / "plain"
    plain.touch()
    ms.save(path, SAMPLE)
    assert path.stat().st_mode == plain.stat().st_mode
    if os.geteuid() == 0:
        os.chown(path, 1, 2)
    for mode in 0o600, 0o666:
        path.chmod(mode)
        old = path.stat()
        ms.save(path, SAMPLE)
        new = path.stat()
        assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)


def test_a_link_stays_a_link(tmp_path):
    link = tmp_path / "m.npz"
    link.symlink_to("target")
    for tensor in ms.ones(1), ms.ones(2):  # the first finds the link dangling
        ms.save(link, tensor)
        assert_array_equal(ms.load(link), tensor, strict=True)
        assert link.is_symlink()
    assert {file.name for file in tmp_path.iterdir()} == {"m.npz", "target"}


def test_a_pipe_stays_a_pipe(tmp_path):
    path = tmp_path / "m.mtx"
    os.mkfifo(path)
    writer = threading.Thread(target=ms.save, args=(path, SAMPLE), daemon=True)
    writer.start()
    assert_array_equal(ms.load(path), SAMPLE)
    writer.join()
    assert stat.S_ISFIFO(path.stat().st_mode)


def test_a_name_of_the_greatest_length(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "é" * 125 + "x.NPZ"
    ms.save(name, SAMPLE)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    assert_array_equal(ms.load(name), SAMPLE)
