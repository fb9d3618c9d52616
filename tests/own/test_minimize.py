import jax.numpy as jnp
import numpy as np
import pytest

import broadloom as bl


def eggholder(point):
    x, y = point[0], point[1] + 47
    return -y * jnp.sin(jnp.sqrt(jnp.abs(x / 2 + y))) - x * jnp.sin(jnp.sqrt(jnp.abs(x - y)))


def test_it_finds_the_eggholders_minimum():
    """Twenty default runs as one: starts do not affect each other."""
    starts = np.concatenate([np.random.default_rng(seed).uniform(-512, 512, (1024, 2)) for seed in range(20)])
    found = bl.minimize(eggholder, [(-512, 512)] * 2, starts=starts)
    assert (found.values.reshape(20, -1).min(axis=1) < -959.64).sum() >= 19
    assert found.x == pytest.approx([512, 404.2318], abs=0.001) and np.abs(found.ends).max() <= 512
    alone = bl.minimize(eggholder, [(-512, 512)] * 2, seed=1)
    np.testing.assert_array_equal(alone.starts, starts[1024:2048])
    assert alone.value == pytest.approx(found.values[1024:2048].min())


def test_a_narrow_valley():
    found = bl.minimize(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [(-5, 5)] * 2)
    assert found.x == pytest.approx([1, 1], abs=1e-3)


def test_tiny_values_undefined_regions_and_a_fixed_dimension():
    found = bl.minimize(lambda x: 1e-20 * (x[0] * jnp.log(x[0]) + x[1]), [(-3, 3), (2, 2)], starts=32)
    assert found.x == pytest.approx([1 / np.e, 2], abs=1e-5)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (jnp.sum, {"bounds": (-1, 1)}, "pair for each dimension"),
        (jnp.sum, {"bounds": [(1, -1)]}, "pair for each dimension"),
        (jnp.sum, {"bounds": [(0, np.inf)]}, "finite"),
        (jnp.sum, {"starts": [[5, 0]]}, "within the bounds"),
        (jnp.sin, {}, "Return one number"),
        (lambda x: np.sin(x[0]), {}, r"jax\.numpy"),
        (lambda x: jnp.log(x[0] - 9), {"steps": 1}, "NaN or infinite at every start"),
    ],
)
def test_bad_input(function, options, words):
    with pytest.raises(bl.BroadloomError, match=words):
        bl.minimize(function, **{"bounds": [(-1, 1)] * 2} | options)
