"""Labelled panels in which whole cities shift, and most changes come when they do."""

import numpy as np
import pandas as pd

YEARS = np.arange(2015, 2024, 2)
SHOCK = 0.6


def shocked(
    seed=0, *, controls=300, changed=100, cities=1, months=(6,), attendance=1.0, effect=0.0, dims=1
):
    """Visits fall in one of `months` of each of YEARS, with chance `attendance`.

    Each city gains SHOCK in June 2023, and has a season and a shock of its own every month. Three
    changes in four come on a standpoint's last visit. Dimensions are independent replicates.
    """
    random = np.random.default_rng(seed)
    count = controls + changed
    place, wave = np.nonzero(random.random((count, len(YEARS))) < attendance)
    year, month, city = YEARS[wave], random.choice(months, len(place)), place % cities
    visit = pd.Series(place).groupby(place).cumcount().to_numpy()
    visits = np.bincount(place, minlength=count)
    early = random.integers(1, np.maximum(visits, 2))
    changes_at = np.where(random.random(count) < 0.75, visits - 1, early).clip(1)
    changes_at[:controls] = len(YEARS)
    common = SHOCK * (12 * year + month >= 12 * 2023 + 6) + 0.2 * np.cos(month * np.pi / 6)
    step = effect + random.normal(0, 0.2, (count, dims))
    scores = (
        5
        + common[:, None]
        + random.normal(0, 0.1, (cities, len(YEARS), 13, dims))[city, wave, month]
        + random.normal(0, 0.5, (count, dims))[place]
        + random.normal(0, 0.4, (len(place), dims))
        + step[place] * (visit >= changes_at[place])[:, None]
    )
    about = {
        "standpoint": place,
        "city": city,
        "date": pd.to_datetime({"year": year, "month": month, "day": 1}),
        "change_point": (visit == changes_at[place]) * 1,
    }
    names = ["safe", *(f"score{number}" for number in range(1, dims))]
    return pd.DataFrame(about).join(pd.DataFrame(scores.clip(0, 10), columns=names))
