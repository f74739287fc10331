"""Vocabularies with each option, on data full of ties. Comes in through CsvCoder."""

import collections

import tensorflow as tf

from cases.case import FLOAT, INT, TEXT, Case, Departure, per_row

SPEC = {
    "city": TEXT,
    "code": INT,
    "label": INT,
    "weight": FLOAT,
    "tags": tf.io.VarLenFeature(tf.string),
}
CITIES = ["Oslo"] * 5 + ["San José"] * 4 + ["Lima", "Lyon", "Ōsaka"] * 3 + ["Rome", "Riga, LV"] * 2
CITIES += ["Bern", "oslo"]
TAGS = ["red", "green", "blue", "teal", "dark red"]


def first_letter(token):
    return token[:1]


def preprocess(tft, inputs):
    city, code, tags = inputs["city"], inputs["code"], inputs["tags"]
    label, weight = inputs["label"], inputs["weight"]
    options = {
        "top_k": {"top_k": 4, "num_oov_buckets": 3},
        "threshold": {"frequency_threshold": 3, "default_value": -7},
        "weighted": {"weights": weight},
        "shuffled": {"fingerprint_shuffle": True, "top_k": 6},
        "coverage": {"top_k": 1, "coverage_top_k": 1, "key_fn": first_letter},
        "reserved": {"reserved_tokens": ["<pad>", "Lima"], "top_k": 5},
        "with_frequency": {"store_frequency": True},
        "records": {"file_format": "tfrecord_gzip"},
        "labelled": {"labels": label, "top_k": 4},
    }
    outputs = {
        name: tft.compute_and_apply_vocabulary(city, vocab_filename=name, **option)
        for name, option in options.items()
    }
    outputs["unnamed"] = tft.compute_and_apply_vocabulary(city)
    outputs["integers"] = tft.compute_and_apply_vocabulary(code)
    outputs["tags"] = tft.apply_vocabulary(tags, tft.vocabulary(tags), num_oov_buckets=1)
    tft.vocabulary(city, vocab_filename="unused weights", store_frequency=True, weights=weight)
    tft.experimental.approximate_vocabulary(tags, 50, store_frequency=True)
    approximate = tft.experimental.compute_and_apply_approximate_vocabulary
    outputs["approximate all"] = approximate(city, top_k=50)
    outputs["approximate top"] = approximate(city, top_k=5, vocab_filename="approximate_top")
    sizes = {
        "size": tft.experimental.get_vocabulary_size_by_name("threshold"),
        "buckets": tft.get_num_buckets_for_transformed_feature(outputs["top_k"]),
    }
    return {**outputs, **per_row(sizes, code)}


def row(i, city):
    return {
        "city": city,
        "code": [9, 10, -3, 100, 9, 10][i % 6],
        "label": int(city in ("Oslo", "Lyon") or i % 7 == 0),
        "weight": 0.5 + i % 5,
        "tags": [TAGS[(i + j * j) % 5] for j in range(i % 4)],
    }


UNSEEN = ["Lima", "Lyon", "San José", "Riga, LV", "<pad>"]
COUNTS = collections.Counter(CITIES)
TOP = sorted(COUNTS, key=lambda city: (COUNTS[city], city.encode()), reverse=True)[:5]
TOP_IDS = [TOP.index(city) if city in TOP else -1 for city in [*UNSEEN, "Quito"]]
SKETCH = "Its sketch keeps cities seen once and drops some seen three times. Counts here are exact."
CASE = Case(
    preprocess,
    SPEC,
    [row(i, city) for i, city in enumerate(CITIES)],
    [
        *(row(i, city) for i, city in enumerate(UNSEEN)),
        {"city": "Quito", "code": 11, "label": 0, "weight": 1.0, "tags": ["pink", "", "red"]},
    ],
    way_in="csv",
    departures=(
        Departure("assets", "approximate_top", SKETCH, TOP),
        Departure("results", "approximate top", SKETCH, TOP_IDS),
    ),
)
