"""`make simulate`: plays many histories on all cores, or tells the story of one."""

import argparse
import gc
import logging
import sys
import time
from collections import Counter
from multiprocessing import Pool

from simulation.checker import simulate

BATCH = 500
MOST_SHOWN = 20


def play(seeds):
    logging.disable()  # the driver logs each doubt and each failed run
    gc.freeze()  # or each collection would go through all that has been imported
    began, totals, failed = time.process_time(), Counter(), []
    for seed in seeds:
        try:
            history, problems = simulate(seed)
        except Exception as error:
            problems = [f"raised {error!r}"]
        else:
            totals.update(history.faults)
            totals.update(payments=len(history.bank.payments()), records=history.store.row.length)
        failed += [(seed, problems)] if problems else []
    return len(seeds), time.process_time() - began, totals, failed


def main():
    parser = argparse.ArgumentParser(prog="simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first history's seed")
    parser.add_argument("--count", type=int, default=1_000_000, help="1 prints all that happens")
    parser.add_argument("--jobs", type=int, help="processes, by default one for each core")
    options = parser.parse_args()
    if options.count < 1:
        parser.error("--count must be at least 1")
    if options.count == 1:
        _, problems = simulate(options.seed, print)
        print("\n".join(problems) or "Every guarantee held.")
        return bool(problems)
    seeds = range(options.seed, options.seed + options.count)
    batches = [seeds[first : first + BATCH] for first in range(0, len(seeds), BATCH)]
    done, seconds, totals, failures = 0, 0.0, Counter(), 0
    with Pool(options.jobs) as pool:
        for count, took, counted, failed in pool.imap(play, batches):
            done, seconds, totals = done + count, seconds + took, totals + counted
            for seed, problems in failed[: max(MOST_SHOWN - failures, 0)]:
                print(f"seed {seed}: {'; '.join(problems)}", flush=True)
            failures += len(failed)
            if done % (100 * BATCH) == 0:
                print(f"{done:,} played", flush=True)
    print(f"{done:,} histories, {done / seconds:,.0f} a CPU-second; {failures:,} failed")
    print(", ".join(f"{name.replace('_', ' ')}: {n:,}" for name, n in sorted(totals.items())))
    if failures:
        print('To see one: make simulate OPTIONS="--seed=N --count=1"')
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
