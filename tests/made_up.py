"""Made-up tables for the tests."""

import datetime

import numpy as np
import polars as pl

CITIES = {"Leeds": 0.0, "York": 60_000.0, "Bath": 120_000.0, "Hull": -40_000.0}


def houses(rows=400, seed=0):
    """Houses whose price follows from area, city and garden, and which sell if they are small for their rooms."""
    rng = np.random.default_rng(seed)
    area, rooms = rng.uniform(40, 200, rows).round(1), rng.integers(1, 7, rows)
    city = rng.choice(list(CITIES), rows)
    tags = [[tag for tag in ("garden", "garage", "pool", "loft") if rng.random() < 0.4] for _ in range(rows)]
    garden = np.array(["garden" in each for each in tags])
    price = 50_000 + 2000 * area + np.array([CITIES[name] for name in city]) + 30_000 * garden
    return pl.DataFrame(
        {
            "area": area,
            "rooms": rooms,
            "city": city,
            "listed": [datetime.date(2024, 1, 1) + datetime.timedelta(int(day)) for day in rng.integers(0, 700, rows)],
            "tags": ["|".join(each) or None for each in tags],
            "sold": np.where(area + rng.normal(0, 10, rows) < 85 + 10 * rooms, "yes", "no"),
            "price": (price + rng.normal(0, 8000, rows)).round(-2),
        }
    )


def clicks(rows=2000, seed=0):
    """Clicks that follow from the site and the visits, with a user id that is rare and says nothing."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(0, 1.2, 40)
    sites, visits = rng.integers(40, size=rows), rng.poisson(3, rows)
    return pl.DataFrame(
        {
            "click": (effects[sites] + 0.3 * (visits - 4) + rng.logistic(size=rows) > 0).astype(int),
            "site": [f"site {site}" for site in sites],
            "user": [f"u{user}" for user in rng.integers(15_000, size=rows)],
            "visits": visits,
        }
    )


def noisy(rows, seed=0, columns=4):
    """Numbers of which only the first matters, and as much noise as signal."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return pl.DataFrame(x, [f"x{i}" for i in range(columns)]).with_columns(y=x[:, 0] + rng.normal(size=rows))


def words(rng, count, letters=6):
    """Words of no language."""
    return np.array(["".join(word) for word in rng.choice(list("bcdfghjklmnp"), (count, letters))])


def visits(patients, seed=0, each=10):
    """Each patient has four fixed measurements, and an effect on y that no measurement shows."""
    rng = np.random.default_rng(seed)
    fixed = pl.DataFrame(np.repeat(rng.normal(size=(patients, 4)), each, axis=0), [f"x{i}" for i in range(4)])
    own, noise = np.repeat(rng.normal(size=patients), each), rng.normal(0, 0.3, fixed.height)
    return fixed.with_columns(y=fixed["x0"] + own + noise, patient=np.repeat(words(rng, patients), each))


def outputs(model, data):
    """Probabilities, or predicted numbers."""
    return model.predict_proba(data) if model.classes else model.predict(data)
