"""Each function makes objects or arrays, and keeps them."""

import numpy as np


def by_objects():
    kept = []
    for i in range(20_000):
        kept.append({"name": str(i) * 10})
    return kept


def by_ones():
    return np.ones(1 << 20)  # ones


def by_concatenate(part):
    return np.concatenate([part, part])


KEPT = by_objects(), by_concatenate(by_ones())
