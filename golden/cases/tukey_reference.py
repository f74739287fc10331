"""Fits Tukey's HH distribution from the definitions, by quadrature and SciPy's root finders."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import integrate, optimize, special

# The r-th L-moment of a sample is the mean of these sums over its sorted subsets of r values.
WEIGHTS = [[1], [-1 / 2, 1 / 2], [1 / 3, -2 / 3, 1 / 3], [-1 / 4, 3 / 4, -3 / 4, 1 / 4]]


class Fit(NamedTuple):
    location: float
    scale: float
    left: float
    right: float

    def to_gaussian(self, x):
        y = (x - self.location) / self.scale
        h = self.left if y < 0 else self.right
        return optimize.brentq(lambda z: z * math.exp(h * z * z / 2) - y, -10, 10, xtol=1e-12)


def l_moments(left, right):
    def weighted(z, order):
        h = left if z < 0 else right
        legendre = special.eval_sh_legendre(order, special.ndtr(z))
        return z * math.exp((h - 1) * z * z / 2) / math.sqrt(2 * math.pi) * legendre

    halves = (-40, 0), (0, 40)
    return np.array([sum(integrate.quad(weighted, *x, (r,))[0] for x in halves) for r in range(4)])


def fit(values):
    subsets = (list(itertools.combinations(sorted(values), len(w))) for w in WEIGHTS)
    sample = np.array([np.mean(np.dot(s, w)) for s, w in zip(subsets, WEIGHTS, strict=True)])

    def misfit(tails):
        moments = l_moments(*tails)
        return moments[2:] / moments[1] - sample[2:] / sample[1]

    left, right = optimize.least_squares(misfit, [0.5, 0.5], bounds=(0, 0.9), gtol=1e-14).x
    standard = l_moments(left, right)
    scale = sample[1] / standard[1]
    return Fit(float(sample[0] - scale * standard[0]), float(scale), float(left), float(right))
