"""Serves raw census rows from a `.keras` file alone. keras_census.py runs this as a new process.

python examples/keras_census_serve.py MODEL.keras ROWS RESULT.npz
"""

import gzip
import sys
from typing import Any

import census_data
import keras
import numpy as np
import tensorflow as tf

import tft_compat  # noqa: F401 (this tells Keras about the layer)


def read_rows(path: str) -> list[dict[str, Any]]:
    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
        lines = [census_data.tidy(line) for line in file if census_data.is_record(line)]
    return [
        {
            name: float(cell) if name in census_data.NUMBERS else cell
            for name, cell in zip(census_data.COLUMNS, line.split(","), strict=True)
        }
        for line in lines
    ]


def main(model_path: str, rows_path: str, result_path: str) -> None:
    model = keras.models.load_model(model_path)
    rows = read_rows(rows_path)
    raw = {name: tf.constant([row[name] for row in rows]) for name in model.input}
    features = model.get_layer("transform")(raw)
    np.savez(result_path, score=model(raw)[:, 0], **features)


if __name__ == "__main__":
    main(*sys.argv[1:])
