"""Calls `qr` from many threads, and fails if a bit of any result changes or memory grows."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

import accuracy
import cases
import jax
import numpy as np
import psutil
import targets
from cases import Case

ROUNDS = 10
SLACK_BYTES = 16 << 20  # for the allocators' own variation
WORKLOAD = [
    Case(4, 4),
    Case(24, 12, "float64", "r"),
    Case(20, 45, "complex64", "raw"),
    Case(70, 70, "float32", "complete", True),
    Case(300, 130),
    Case(6000, 9),
]


def memory():
    """Bytes in use on the host, and by XLA on the device."""
    device = jax.devices()[0].memory_stats() or {}
    return np.array([psutil.Process().memory_info().rss, device.get("bytes_in_use", 0)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--backend")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    target, jobs = targets.OnDevice(options.backend), []
    for case in filter(target.takes, WORKLOAD):
        batch = cases.matrices(case, ["normal", "rank one"])
        first = target.qr(batch, case)
        if faults := accuracy.faults(batch, first, case):
            return "\n".join(faults)
        jobs.append((jax.device_put(batch), case, first))
    if not jobs:
        parser.error(f"{target} is not available here")

    def changes(index):
        batch, case, first = jobs[index % len(jobs)]
        return not all(map(np.array_equal, target.qr(batch, case), first))

    changed, used = 0, []
    with ThreadPoolExecutor(options.threads) as pool:
        for indices in np.array_split(np.arange(options.calls), ROUNDS):
            changed += sum(pool.map(changes, indices))
            used.append(memory())
            print("MB on the host and the device:", *(used[-1] >> 20), flush=True)
    # The first rounds fill caches and pools.
    growth = np.min(used[-2:], axis=0) - np.max(used[:2], axis=0)
    print(f"{options.calls} calls from {options.threads} threads, {changed} with other bits")
    return bool(changed or growth.max() > SLACK_BYTES)


if __name__ == "__main__":
    sys.exit(main())
