"""Workers: how soon they wake, what finding and idling cost, and whether anything is lost while they are killed.

    python benchmarks/workers [--postgres URL] [--only wake|find|idle|kills]

With `--postgres`, each measurement makes a schema of its own in that database. DBOS is measured if it is installed.
"""

import argparse
import secrets
import tempfile
from collections.abc import Callable
from typing import Any

from idling import find, idle
from killing import kills
from waking import wake

MEASURES: dict[str, Callable[[Callable[[], str]], None]] = {"wake": wake, "find": find, "idle": idle, "kills": kills}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--only", choices=MEASURES, action="append")
    options: Any = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def new_ledger() -> str:
            name = f"bench_{secrets.token_hex(4)}"
            if not options.postgres:
                return f"{folder}/{name}.db"
            import psycopg

            with psycopg.connect(options.postgres) as db:
                db.execute(f"CREATE SCHEMA {name}".encode())
            return f"{options.postgres}{'&' if '?' in options.postgres else '?'}options=-csearch_path%3D{name}"

        for name in options.only or MEASURES:
            MEASURES[name](new_ledger)


if __name__ == "__main__":
    main()
