"""Faults that take more than a signal: unkillable processes, and disks that are full or hang."""

import contextlib
import ctypes
import os
import shutil
import struct
import subprocess

from support.harness import pause, until


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


class StalledMount:
    """A FUSE mount that takes one request and never answers. Whoever made it outlives SIGKILL."""

    def __init__(self, path):
        self.path = path
        path.mkdir()
        self._fd = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={self._fd},rootmode=40000,user_id=0,group_id=0".encode()
        libc = ctypes.CDLL(None, use_errno=True)
        assert libc.mount(b"stalled", bytes(path), b"fuse", 0, options) == 0, ctypes.get_errno()
        _, _, unique = struct.unpack_from("<IIQ", os.read(self._fd, 1 << 20))
        # fuse_init_out for protocol 7.23: major, minor, readahead, flags, background, max_write.
        body = struct.pack("<IIIIHHI", 7, 23, 0, 0, 0, 0, 4096).ljust(64, b"\0")
        os.write(self._fd, struct.pack("<IiQ", 16 + len(body), 0, unique) + body)

    def catch(self):
        """Waits for a request. Once it has been read, the kernel lets no signal end the wait."""
        os.read(self._fd, 1 << 20)

    def release(self):
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
            run("umount", "--lazy", "--no-canonicalize", self.path)


def move_to_tmpfs(directory, size):
    saved = directory.rename(directory.with_name(f"{directory.name}.saved"))
    directory.mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "none", directory)
    shutil.copytree(saved, directory, dirs_exist_ok=True)


def fill(directory):
    """Leaves no room on a tmpfs, and returns the file to remove."""
    filler = directory / "filler"
    with open(filler, "wb", buffering=0) as file:
        for chunk in (1 << 20, 4096):
            with contextlib.suppress(OSError):
                while True:
                    file.write(bytes(chunk))
    return filler


def restart_without_state(cluster, *daemons):
    cluster.kill(*reversed(daemons))
    for daemon in daemons:
        shutil.rmtree(cluster.home(daemon) / "state")
    cluster.restart(*daemons)


@contextlib.contextmanager
def hanging_directory(path):
    """Moves a directory behind bindfs. Yields hang(), after which no access to it returns."""
    real = path.rename(path.with_name("real"))
    path.mkdir()
    server = subprocess.Popen(["bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0", real, path])
    until(path.is_mount)
    try:
        yield lambda: pause(server.pid)
    finally:
        server.kill()
        server.wait()
        run("umount", "--lazy", "--no-canonicalize", path)


@contextlib.contextmanager
def hanging_disk(cluster, daemon):
    """The same for a daemon's state."""
    cluster.kill(daemon)
    with hanging_directory(cluster.home(daemon) / "state") as hang:
        cluster.restart(daemon)
        yield hang


@contextlib.contextmanager
def bound_over(path, replacement):
    """Within the tests' own mount namespace."""
    run("mount", "--bind", replacement, path)
    try:
        yield
    finally:
        run("umount", "--lazy", "--no-canonicalize", path)


@contextlib.contextmanager
def small_disk(cluster, daemon):
    """Moves a daemon's state to a small tmpfs. Yields fill(), which returns the file to remove."""
    state = cluster.home(daemon) / "state"
    cluster.kill(daemon)
    move_to_tmpfs(state, "8m")
    cluster.restart(daemon)
    try:
        yield lambda: fill(state)
    finally:
        run("umount", "--lazy", state)
