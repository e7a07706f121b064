"""Real child processes, forked from a warm parent so that each costs milliseconds and not an import."""

import json
import os
import signal
import traceback


class Child:
    """Runs a function. What that says or returns reaches the parent as JSON, and what it raises fails the parent."""

    def start(self, work, *args):
        reading, self._pipe = os.pipe()
        self._pid, self._status = os.fork(), None
        if not self._pid:
            try:
                self.say(work(*args))
            except BaseException:
                os.write(self._pipe, json.dumps({"raised": traceback.format_exc()}).encode() + b"\n")
            finally:
                os._exit(0)
        os.close(self._pipe)
        self._lines = os.fdopen(reading)
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._status is None:
            self.kill()
            self._status = os.waitpid(self._pid, 0)[1]
        self._lines.close()

    def say(self, value):
        os.write(self._pipe, json.dumps({"said": value}).encode() + b"\n")

    def said(self):
        for line in map(json.loads, self._lines):
            assert "raised" not in line, line["raised"]
            yield line["said"]

    def kill(self):
        os.kill(self._pid, signal.SIGKILL)

    def wait(self):
        """Its exit status, negative for a signal."""
        self.last = [None, *self.said()][-1]
        self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._status

    def result(self):
        with self:
            assert self.wait() == 0
        return self.last


def in_child(work, *args):
    return Child().start(work, *args).result()


def together(works):
    """Run each function in a process of its own, all from the same moment, and give their results."""
    gate, opener = os.pipe()

    def when_open(work):
        os.read(gate, 1)
        return work()

    children = [Child().start(when_open, work) for work in works]
    try:
        os.write(opener, bytes(len(children)))
        return [child.result() for child in children]
    finally:
        for child in children:
            child.__exit__()
        os.close(gate)
        os.close(opener)
