"""Fuzz one of the project's parsers, guided by coverage. Needs `pip install atheris`.

    python benchmarks/fuzz TARGET [libFuzzer options, such as -max_total_time=600]

An input that breaks a target is saved in the current folder. Keep it as a test in tests/faults/test_fuzz_targets.py.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["loopledger"]):
    from targets import TARGETS, seeds

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")

target, *options = sys.argv[1:]
corpus = Path(tempfile.gettempdir(), f"loopledger-fuzz-{target}")  # kept, so that the next run goes on from it
corpus.mkdir(exist_ok=True)
for number, seed in enumerate(seeds(target)):
    (corpus / f"seed-{number}").write_bytes(seed)
limits = ["-max_total_time=60", "-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix={target}-"]
atheris.Setup([sys.argv[0], str(corpus), *limits, *options], TARGETS[target])
atheris.Fuzz()
