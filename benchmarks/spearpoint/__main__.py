"""Spearpoint's measurements. The first rewrites the table and the chart in docs/spearpoint.md.

python benchmarks/spearpoint regret      beside random search and Optuna, on simulated systems
python benchmarks/spearpoint null        how often it keeps a change when nothing matters
python benchmarks/spearpoint memory      a second run on a changed suite
python benchmarks/spearpoint cpu         its own time, and its attempts with no budget
python benchmarks/spearpoint intents|rules|routing TRAIN.csv TEST.csv      on Banking77

The search was developed on the systems' seeds below 100. These runs begin at --first.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor

if __name__ == "__main__":
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}  # each core has a run of its own
    import real
    import simulated

    measures = {name: getattr(simulated, name) for name in ("regret", "null", "memory", "cpu")}
    measures |= {name: getattr(real, name) for name in ("intents", "rules", "routing")}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--first", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3, help="for each kind of system")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        measures[options.measure](pool, range(options.first, options.first + options.seeds), *options.files)
