"""Factors random cases, and reports each that is wrong and the errors beside LAPACK's."""

import argparse
import collections
import sys

import accuracy
import cases
import jax
import numpy as np
import targets
from cases import Case
from tabulate import tabulate
from tqdm import tqdm

from jax_metalqr import _measure

BATCH_WORK = 1e7  # the most multiplications for a batch of more than one matrix


def random_case(rng, longest):
    """Sides spread evenly over their logarithm, with squares and near-squares favoured."""
    rows, columns = np.geomspace(1, longest, 1000)[rng.integers(1000, size=2)].round().astype(int)
    if rng.random() < 0.3:
        columns = max(1, rows + rng.integers(-1, 2))
    form = cases.FORMS[rng.integers(len(cases.FORMS))]
    return Case(int(rows), int(columns), str(rng.choice(cases.DTYPES)), *form)


def calls(places, longest, seed):
    """An endless series of (target, case, families, seed)."""
    rng = np.random.default_rng(seed)
    while True:
        target, case = places[rng.integers(len(places))], random_case(rng, longest)
        # A check of mode r forms R^H R, and one of mode complete Q^H Q.
        checking = {"r": case.columns**2, "complete": case.rows**2}.get(case.mode, 0) * case.rows
        if max(case.work, checking) <= target.work and target.takes(case):
            count = int(np.clip(BATCH_WORK / case.work, 1, 41) ** rng.random())
            names = rng.choice(list(cases.FAMILIES), count).tolist()
            yield target, case, names, int(rng.integers(1 << 30))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help="each has 1 to 40 matrices")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest", type=int, default=10000, help="the longest side")
    parser.add_argument("--backend", action="append", help="may repeat; by default, as routed")
    parser.add_argument("--simulator", action="store_true", help="run the GPU backends on the CPU")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)

    backends = options.backend or [None]
    places = [targets.OnDevice(name) for name in backends]
    if options.simulator:
        gpus, batches = (targets.APPLE, targets.NVIDIA), (1, 64, None)
        places = [targets.Simulated(g, name, b) for g in gpus for name in backends for b in batches]
    if refused := [str(place) for place in places if not place.takes(Case(4, 4))]:
        parser.error(f"not available here: {', '.join(refused)}")

    errors, failures = collections.defaultdict(list), 0
    series = calls(places, options.longest, options.seed)
    for index in tqdm(range(options.calls), disable=None):
        target, case, names, seed = next(series)
        batch = cases.matrices(case, names, seed)
        try:
            results = target.qr(batch, case, order=seed)
        except Exception as error:
            error.add_note(f"{target!r}, {case}, seed {seed}")
            raise
        for fault in accuracy.faults(batch, results, case, names):
            failures += 1
            tqdm.write(f"FAIL {target!r}, seed {seed}, {fault}")
        errors[case.dtype] += [
            [_measure.error(a, x, case.mode) for x in (result, _measure.lapack(a, case.mode))]
            for a, *result in zip(batch, *results, strict=True)
        ]
        if index % 100 == 99:
            jax.clear_caches()  # every call is a new executable

    rows = [
        [dtype, len(pairs), *np.percentile(pairs, [50, 99, 100], axis=0, method="nearest").flat]
        for dtype, pairs in sorted(errors.items())
    ]
    headers = ["dtype", "matrices", "median", "LAPACK", "99%", "LAPACK", "worst", "LAPACK"]
    print("Errors in units of eps:", tabulate(rows, headers, "github", floatfmt=".1f"), sep="\n")
    print(f"{options.calls} calls, {sum(row[1] for row in rows)} matrices, {failures} wrong")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
