"""DBOS on SQLite, put in WAL mode like the others. It stores each step's result, and resumes by reading them all."""

import itertools
import sqlite3
from collections.abc import Callable

from dbos import DBOS, DBOSClient, SetWorkflowID


def run(path: str, work: Callable[[int], str], growing: bool) -> None:
    sqlite3.connect(path).execute("PRAGMA journal_mode = WAL").connection.close()
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})

    @DBOS.step()
    def step(n: int) -> str:
        return work(n)

    @DBOS.workflow()
    def loop() -> None:
        items = []
        for n in itertools.count():
            items[len(items) if growing else 0 :] = [step(n)]

    DBOS.launch()  # which recovers a workflow that was cut off
    if DBOS.get_workflow_status("bench"):
        DBOS.retrieve_workflow("bench").get_result()
    with SetWorkflowID("bench"):
        loop()


def read(path: str) -> int:
    return len(DBOSClient(system_database_url=f"sqlite:///{path}").list_workflow_steps("bench"))
