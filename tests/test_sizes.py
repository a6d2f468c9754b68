"""Batches and matrices that pass the limits of a grid, of 32 bits, or of a careless workspace."""

import accuracy
import cases
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import targets
from cases import Case

import jax_metalqr as mq
from jax_metalqr import _measure

pytestmark = pytest.mark.device


def check_long_batch(case, count, backend):
    """Factors a batch that repeats 101 matrices, and checks that its results repeat too."""
    distinct = cases.matrices(case, ["normal"] * 101)

    @jax.jit
    def run(distinct):
        index = jnp.arange(count) % len(distinct)
        results = mq.qr(distinct[index], backend=backend)
        spread = [abs(x - x[: len(distinct)][index]).max() for x in results]
        return [x[-len(distinct) :] for x in results], jnp.stack(spread).max()

    last, spread = jax.device_get(run(distinct))
    assert not accuracy.faults(np.roll(distinct, -count, axis=0), last, case)
    assert spread < 1e-3


@targets.on_each(targets.ON_DEVICE, [Case(3, 3), Case(40, 40)])
def test_more_matrices_than_a_grid_axis_takes(target, case):
    check_long_batch(case, 70000, target.backend)


def test_more_than_2_to_the_31_elements():
    if (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 0) < 45e9:
        pytest.skip("needs a GPU with 45 GB")
    check_long_batch(Case(20, 20), 6_000_000, None)


@targets.on_each(targets.ON_DEVICE, [Case(65536, 8)])
def test_a_tall_matrix_needs_memory_of_its_own_order(target, case):
    a = cases.matrices(case, ["normal"])
    compiled = jax.jit(lambda a: mq.qr(a, backend=target.backend)).lower(a).compile()
    # XLA sets this much aside for cuBLAS, whatever the size of its products.
    fixed = 32 << 20 if (target.backend, target.platform) == ("xla", "cuda") else 0
    assert compiled.memory_analysis().temp_size_in_bytes <= fixed + 8 * a.nbytes
    assert not accuracy.faults(a, jax.device_get(compiled(a)), case)


def test_long_sums_of_rounding_noise_leave_q_unitary():
    """Equal columns leave reflectors with a few large entries among many tiny ones."""
    a = _measure.random_matrices((2, 170678, 46), "float64")
    a[0, :, 23:] = 1
    assert not accuracy.faults(a, jax.device_get(mq.qr(a)), Case(170678, 46, "float64"))


@pytest.mark.parametrize("target", targets.ON_DEVICE, ids=str)
def test_an_empty_batch_keeps_every_dimension(target):
    q, r = mq.qr(np.zeros((1, 0, 2, 5, 3), "float32"), backend=target.backend)
    assert (q.shape, r.shape) == ((1, 0, 2, 5, 3), (1, 0, 2, 3, 3))
