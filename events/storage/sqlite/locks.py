"""Byte-range locks on a file beside the ledger: one byte for whoever is writing, and one for each run's runner.

These locks end with their process and no child inherits them, so none is ever stale. The price is that closing any
descriptor of the file drops all of the process's locks on it, so a process opens each lock file once and shares it.
"""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from hashlib import sha256

_RUN_BYTES = 2**40  # 1 TB: as far as common file systems can seek

_open: dict[tuple[int, int], "LockFile"] = {}
_registry = threading.RLock()


class LockFile:
    """As a context manager, the lock around commits and checkpoints.

    SQLite up to 3.51.2 can corrupt a file when a checkpoint races with another connection's commit. This lock rules
    that out, and lets writers queue in the kernel instead of polling.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._users = 0
        self.forget()

    def forget(self) -> None:
        self._writer = threading.Lock()
        self._held: set[int] = set()

    @classmethod
    def open(cls, path: str, *, create: bool) -> "LockFile | None":
        with _registry:
            exists = os.path.exists(path)
            if not exists and not create:
                return None
            shared = _open.get(_key(os.stat(path))) if exists else None
            if shared is None:
                writable = create or os.access(path, os.W_OK)
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT if writable else os.O_RDONLY, 0o666)
                shared = _open[_key(os.fstat(descriptor))] = cls(descriptor)
            shared._users += 1
            return shared

    def close(self) -> None:
        with _registry:
            self._users -= 1
            if not self._users:
                del _open[_key(os.fstat(self._descriptor))]
                os.close(self._descriptor)

    def __enter__(self) -> None:
        self._writer.acquire()
        try:
            while True:
                try:
                    return fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, 0)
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
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, 0)
        finally:
            self._writer.release()

    def signal(self) -> None:
        """Tell runners that there is a request. Listening costs them far less than a query after every step."""
        os.pwrite(self._descriptor, os.urandom(8), 0)

    def last_signal(self) -> bytes:
        return os.pread(self._descriptor, 8, 0)

    def hold(self, run_id: str) -> bool:
        byte = _byte(run_id)
        with _registry:
            if byte in self._held or not self._try(os.F_TLOCK, byte):
                return False
            self._held.add(byte)
            return True

    def release(self, run_id: str) -> None:
        byte = _byte(run_id)
        with _registry:
            self._held.discard(byte)
            self._try(os.F_ULOCK, byte)

    def held(self, run_id: str) -> bool:
        byte = _byte(run_id)
        with _registry:
            return byte in self._held or not self._try(os.F_TEST, byte)

    @contextmanager
    def all_runs(self) -> Generator[bool]:
        """Hold every run at once, if nobody holds any."""
        with _registry:
            taken = not self._held and self._try(os.F_TLOCK, 1, _RUN_BYTES)
        try:
            yield taken
        finally:
            with _registry:
                if taken:
                    self._try(os.F_ULOCK, 1, _RUN_BYTES)

    def _try(self, command: int, byte: int, count: int = 1) -> bool:
        os.lseek(self._descriptor, byte, os.SEEK_SET)
        try:
            os.lockf(self._descriptor, command, count)
        except (BlockingIOError, PermissionError):
            return False
        return True


def _key(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _byte(run_id: str) -> int:
    return 1 + int.from_bytes(sha256(run_id.encode()).digest()[:5])


def _in_child() -> None:
    global _registry
    _registry = threading.RLock()
    for shared in _open.values():
        shared.forget()


os.register_at_fork(after_in_child=_in_child)
