"""The same wait with DBOS at its defaults: a message from a client, and a sleep. Its workflow stays alive meanwhile."""

# pyright: basic, reportMissingImports=false

import os
import random
import time
from statistics import median

from dbos import DBOS, DBOSClient

url = os.environ["BENCH_DATABASE"]
DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})


@DBOS.step()
def step() -> None:
    pass


@DBOS.workflow()
def wait(kind: str) -> tuple[float, float]:
    due = time.time() + 0.15
    DBOS.recv("go") if kind == "message" else DBOS.sleep(0.15)
    step()
    return due, time.time()


def latency(client: DBOSClient, kind: str) -> float:
    handle = DBOS.start_workflow(wait, kind)
    time.sleep(0.05 + random.random() * (kind == "message"))
    sent = time.time()
    if kind == "message":
        client.send(handle.workflow_id, 1, "go")
    due, stepped = handle.get_result()
    return stepped - (sent if kind == "message" else due)


DBOS.launch()
client = DBOSClient(system_database_url=url)
for kind in ("message", "time"):
    print(f"DBOS, from the {kind} to the next step: {median(latency(client, kind) for _ in range(11)) * 1e3:.1f} ms")
DBOS.destroy()
