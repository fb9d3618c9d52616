"""Minimise the eggholder function, on which the start decides where gradient descent ends.

    python examples/eggholder.py

It needs no data. A picture goes to the current folder.
"""

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import broadloom as bl

BOUNDS = [(-512, 512), (-512, 512)]


def eggholder(point):
    x, y = point[0], point[1] + 47
    return -y * jnp.sin(jnp.sqrt(jnp.abs(x / 2 + y))) - x * jnp.sin(jnp.sqrt(jnp.abs(x - y)))


def main():
    few = bl.minimize(eggholder, BOUNDS, starts=[(0, 0), (-300, 250), (200, -400), (450, 350), (490, 390)])
    for start, end, value in zip(few.starts, few.ends, few.values, strict=True):
        print(f"from ({start[0]:4.0f}, {start[1]:4.0f}) to ({end[0]:7.2f}, {end[1]:7.2f}): {value:8.2f}")

    best = bl.minimize(eggholder, BOUNDS)
    print(f"best of {len(best.starts):,} random starts: {best.value:.2f} at ({best.x[0]:.2f}, {best.x[1]:.2f})")
    print(f"{(best.values < best.value + 0.01).sum()} of them ended there")

    grid = np.stack(np.meshgrid(*[np.linspace(-512, 512, 120)] * 2))
    heights = np.asarray(eggholder(grid))
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    figure.add_subplot(121, projection="3d").plot_surface(*grid, heights, cmap="viridis", rcount=60, ccount=60)
    axes = figure.add_subplot(122, aspect="equal", title="from each start to its end")
    axes.imshow(heights, origin="lower", extent=(-512, 512, -512, 512), alpha=0.6)
    starts, ends = best.starts[:150], best.ends[:150]
    axes.quiver(*starts.T, *(ends - starts).T, angles="xy", scale_units="xy", scale=1, width=0.004)
    axes.plot(*best.x, "r*", markersize=16, clip_on=False)
    figure.savefig("eggholder.png")


if __name__ == "__main__":
    main()
