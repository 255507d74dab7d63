import numpy as np
from scipy.spatial.distance import cdist

from distfrag import jobs


def topics(n, d=24, seed=0):
    rng = np.random.default_rng(seed)
    return (2 * rng.standard_normal((12, d))[rng.integers(12, size=n)] + rng.standard_normal((n, d))).astype(
        "f4"
    )


def stored(folder, X, name="vectors"):
    folder.mkdir(exist_ok=True)
    np.save(folder / f"{name}.npy", X)
    jobs.ingest(folder / f"{name}.npy", folder / f"{name}.zarr", vectors=True)
    return folder / f"{name}.zarr"


def kept_in_order(X, within):
    """Return the rows that have no kept row within the distance before them."""
    kept = []
    for row in range(len(X)):
        if not (cdist(X[row, None], X[kept]) <= within).any():
            kept.append(row)
    return kept


def assert_rule(table, X, within):
    """No two kept rows are near, and every other row names the nearest kept one."""
    dropped, heads = table[~table.keep], table[table.keep]
    kept = np.setdiff1d(range(len(X)), dropped.patch)
    distances = cdist(X, X[kept])
    assert np.count_nonzero(distances[kept] <= within) == len(kept)
    assert dropped.match.isin(kept).all()
    assert dropped.match.equals(dropped.group)
    np.testing.assert_allclose(dropped.distance, distances[dropped.patch].min(axis=1))
    np.testing.assert_allclose(table.distance, np.linalg.norm(X[table.patch] - X[table.match], axis=1))
    assert (table.distance <= within).all()
    assert dict(zip(heads.patch, heads.distance, strict=True)) == dict(
        dropped.groupby("group").distance.min()
    )
