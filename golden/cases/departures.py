"""Inputs on which tf.Transform is wrong. The golden holds its results; the right ones are here."""

import math

import numpy as np

from cases.case import FLOAT, INT, TEXT, Case, Departure, per_row, rows_of

ROWS = {
    "gappy": [2.0, math.nan, 4.0, 6.0],
    "time": [1_700_000_000 + step for step in (0, 10, 20, 30)],
    "huge": [-1e20, 1e20, -1e20, 1e20],
    "tiny": [0.5e-5, 1.5e-5, 2.5e-5, 2.6e-5],
    "x": [1.0, 3.0, 10.0, 30.0],
    "city": ["San Jose", "San Jose", "Oslo", "Oslo"],
}
UNSEEN = {
    "gappy": [3.0, 7.0],
    "time": [1_700_000_005, 1_700_000_040],
    "huge": [5e19, -2e20],
    "tiny": [0.0, 0.0],
    "x": [4.0, 15.0],
    "city": ["San Jose", "Oslo"],
}
EDGES = [0.0, 1e-5, 2e-5, 3e-5]


def preprocess(tft, inputs):
    results = {"time var": tft.var(inputs["time"])}
    results["tiny counts"], results["tiny edges"] = tft.histogram(inputs["tiny"], EDGES)
    return {
        **per_row(results, inputs["x"]),
        "gappy 0_1": tft.scale_to_0_1(inputs["gappy"]),
        "time z_score": tft.scale_to_z_score(inputs["time"]),
        "time 0_1": tft.scale_to_0_1(inputs["time"]),
        "huge z_score": tft.scale_to_z_score(inputs["huge"]),
        "z_score per city": tft.scale_to_z_score_per_key(
            inputs["x"], inputs["city"], key_vocabulary_filename="cities"
        ),
    }


def z_score(name):
    return ((np.array(UNSEEN[name]) - np.mean(ROWS[name])) / np.std(ROWS[name])).tolist()


def zero_to_one(name):
    low, high = np.nanmin(ROWS[name]), np.nanmax(ROWS[name])
    return ((np.array(UNSEEN[name]) - low) / (high - low)).tolist()


ROUNDED = "It rounds int64 to float32 first, which makes these times equal."
MOVED = "It lowers every edge by 0.0001."
DEPARTURES = (
    Departure(
        "results", "gappy 0_1", "One NaN turns its scaling into a sigmoid.", zero_to_one("gappy")
    ),
    Departure("results", "time var", ROUNDED, [float(np.var(ROWS["time"]))] * 2),
    Departure("results", "time z_score", ROUNDED, z_score("time")),
    Departure("results", "time 0_1", ROUNDED, zero_to_one("time")),
    Departure("results", "huge z_score", "Its variance overflows float32.", z_score("huge")),
    Departure("results", "tiny counts", MOVED, [np.histogram(ROWS["tiny"], EDGES)[0].tolist()] * 2),
    Departure("results", "tiny edges", MOVED, [[EDGES]] * 2),
    Departure(
        "results",
        "z_score per city",
        "It cannot find a key with a space in its own file, and leaves those rows unscaled.",
        [(4 - 2) / 1, (15 - 20) / 10],
    ),
)
CASE = Case(
    preprocess,
    {name: {"time": INT, "city": TEXT}.get(name, FLOAT) for name in ROWS},
    rows_of(**ROWS),
    rows_of(**UNSEEN),
    departures=DEPARTURES,
)
