"""Byte-range locks: on a file beside the ledger for whoever is writing or runs a run, and on SQLite's own files.

They end with their process, so none is ever stale. An ordinary POSIX lock also ends when the process closes any
descriptor of the file, as a phase does that searches or copies the ledger's folder. Linux has locks that belong to one
descriptor instead, and those are used there. Elsewhere `renew` takes the locks again, before each call.
"""

import errno
import fcntl
import os
import struct
import threading
import time
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from typing import Any

PER_DESCRIPTOR = hasattr(fcntl, "F_OFD_SETLK")

_RUN_BYTES = 2**40  # 1 TB: as far as common file systems can seek
_POSIX = {fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_UNLCK: fcntl.LOCK_UN}
_flock = struct.Struct("hhqqi4x")
_linux: Any = fcntl

_open: dict[tuple[int, int], "SharedFile"] = {}
_registry = threading.RLock()


class SharedFile:
    """A process opens a file that it locks only once, since closing one descriptor could drop the locks of another."""

    def __init__(self, path: str, descriptor: int) -> None:
        self.path, self.descriptor, self.users = path, descriptor, 0
        self.key = _key(os.fstat(descriptor))
        self.forget()

    def forget(self) -> None:
        """Begin with no lock, as the child of a fork must."""

    @classmethod
    def open(cls, path: str, flags: int, mode: int = 0o600) -> Any:
        with _registry:
            shared = _open.get(_key(os.stat(path))) if os.path.exists(path) else None
            if shared is None:
                shared = cls(path, os.open(path, flags, mode))
                _open[shared.key] = shared
            shared.users += 1
            return shared

    def close(self) -> None:
        with _registry:
            self.users -= 1
            if not self.users:
                del _open[self.key]
                os.close(self.descriptor)

    def is_in_place(self) -> bool:
        try:
            return _key(os.stat(self.path)) == self.key
        except OSError:
            return False

    def lock(self, kind: int, start: int, count: int = 1) -> bool:
        """False if another process is in the way."""
        try:
            self.locker(kind, start, count)()
        except (BlockingIOError, PermissionError):
            return False
        return True

    def locker(self, kind: int, start: int, count: int = 1, *, wait: bool = False) -> Callable[[], object]:
        if PER_DESCRIPTOR:
            command = _linux.F_OFD_SETLKW if wait else _linux.F_OFD_SETLK
            return partial(fcntl.fcntl, self.descriptor, command, _flock.pack(kind, 0, start, count, 0))
        at_once = 0 if wait or kind == fcntl.F_UNLCK else fcntl.LOCK_NB
        return partial(fcntl.lockf, self.descriptor, _POSIX[kind] | at_once, count, start)


class InUse:
    """A second copy of the locks by which SQLite tells other processes that the database is open here.

    Without them, the next process to close it would take itself for the last, and delete the `-wal` under this one.
    """

    def __init__(self, path: str) -> None:
        self.database: SharedFile = SharedFile.open(path, os.O_RDONLY)
        self._ranges = [(self.database, 0x40000002, 510), (SharedFile.open(path + "-shm", os.O_RDONLY), 128, 1)]
        self.wal: SharedFile = SharedFile.open(
            path + "-wal", os.O_RDWR if os.access(path + "-wal", os.W_OK) else os.O_RDONLY
        )
        self.renew()

    def renew(self) -> None:
        for file, start, count in self._ranges:
            file.lock(fcntl.F_RDLCK, start, count)

    @contextmanager
    def ending(self) -> Generator[None]:
        """Around closing the connection, which tidies up only if these locks are out of its way."""
        with _registry:
            try:
                for file, start, count in self._ranges:
                    if file.users == 1:
                        file.lock(fcntl.F_UNLCK, start, count)
                yield
            finally:
                for file in (self.wal, *(file for file, _, _ in self._ranges)):
                    file.close()

    def is_in_place(self) -> bool:
        return self.wal.is_in_place() and all(file.is_in_place() for file, _, _ in self._ranges)


class LockFile(SharedFile):
    """As a context manager, the lock around commits and checkpoints.

    SQLite up to 3.51.2 can corrupt a file when a checkpoint races with another connection's commit. This lock rules
    that out, and lets writers queue in the kernel instead of polling.
    """

    def forget(self) -> None:
        self._writer = threading.Lock()
        self._held: set[int] = set()
        self._take, self._give = (self.locker(kind, 0, wait=True) for kind in (fcntl.F_WRLCK, fcntl.F_UNLCK))

    @classmethod
    def beside(cls, ledger: str, *, create: bool) -> "LockFile | None":
        path = ledger + "-lock"
        if create:
            return cls.open(path, os.O_RDWR | os.O_CREAT, os.stat(ledger).st_mode & 0o666)
        return (
            cls.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY) if os.access(path, os.R_OK) else None
        )

    def __enter__(self) -> None:
        self._writer.acquire()
        try:
            while True:
                try:
                    self._take()
                    return
                except OSError as error:
                    # The kernel sees processes, not threads, and can mistake two ledgers' queues for a deadlock.
                    if error.errno != errno.EDEADLK:
                        raise
                    time.sleep(0.001)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self._give()
        finally:
            self._writer.release()

    def signal(self, about: int) -> None:
        """Tell other processes that a table has changed. Listening costs them far less than a query would."""
        os.pwrite(self.descriptor, os.urandom(8), 8 * about)

    def last_signal(self, about: int) -> bytes:
        return os.pread(self.descriptor, 8, 8 * about)

    def hold(self, run_id: str) -> bool:
        byte = _byte(run_id)
        with _registry:
            if byte in self._held or not self.lock(fcntl.F_WRLCK, byte):
                return False
            self._held.add(byte)
            return True

    def renew(self, run_id: str) -> bool:
        return self.lock(fcntl.F_WRLCK, _byte(run_id))

    def release(self, run_id: str) -> None:
        byte = _byte(run_id)
        with _registry:
            self._held.discard(byte)
            self.lock(fcntl.F_UNLCK, byte)

    def held(self, run_id: str) -> bool:
        byte = _byte(run_id)
        with _registry:
            if byte in self._held:
                return True
            os.lseek(self.descriptor, byte, os.SEEK_SET)
            try:
                os.lockf(self.descriptor, os.F_TEST, 1)
            except (BlockingIOError, PermissionError):
                return True
            return False

    @contextmanager
    def all_runs(self) -> Generator[bool]:
        """Hold every run at once, if nobody holds any."""
        taken = not self._held and self.lock(fcntl.F_WRLCK, 1, _RUN_BYTES)
        try:
            yield taken
        finally:
            if taken:
                self.lock(fcntl.F_UNLCK, 1, _RUN_BYTES)


def _key(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _byte(run_id: str) -> int:
    return 1 + int.from_bytes(sha256(run_id.encode()).digest()[:5])


def _in_child() -> None:
    """A child shares its parent's descriptors, and on Linux their locks, which would then outlive the parent."""
    global _registry
    _registry = threading.RLock()
    for shared in _open.values():
        shared.forget()
        own = os.open(os.devnull, os.O_RDONLY)
        with suppress(OSError):
            nowhere, own = own, os.open(shared.path, fcntl.fcntl(shared.descriptor, fcntl.F_GETFL) & os.O_ACCMODE)
            os.close(nowhere)
        os.dup2(own, shared.descriptor, inheritable=False)
        os.close(own)


os.register_at_fork(after_in_child=_in_child)
