"""Trains a Keras classifier on the census data, saves it, and serves raw rows in a new process.

python examples/keras_census.py [FOLDER] [--v1] [--output DIR]
"""

import pathlib
import shutil
import subprocess
import sys
import tempfile
from typing import Any

import apache_beam as beam
import census
import census_data
import keras
import keras_census_serve
import numpy as np
import tensorflow as tf

import tft_compat as tft
import tft_compat.beam as tft_beam
from tft_compat.tf_metadata import schema_utils

LABEL = census_data.LABEL
# Beam keeps no order, so each row carries its number for the comparison with serving.
ROW = "row"
METADATA = tft.DatasetMetadata.from_feature_spec(
    schema_utils.schema_as_feature_spec(census.METADATA.schema).feature_spec
    | {ROW: tf.io.FixedLenFeature([], tf.int64)}
)


def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    return {**census.preprocessing_fn(inputs), ROW: inputs[ROW]}


def transform(files: dict[str, str], folder: pathlib.Path, v1: bool) -> tft.TFTransformOutput:
    def read(split: str) -> tuple[beam.PCollection, Any]:
        rows = keras_census_serve.read_rows(files[split])
        numbered = [{**row, ROW: number} for number, row in enumerate(rows)]
        return pipeline | f"Read {split}" >> beam.Create(numbered), METADATA

    with (
        tft_beam.Context(folder / "temp", force_tf_compat_v1=v1),
        beam.Pipeline(runner="FnApiRunner") as pipeline,
    ):
        datasets = {split: read(split) for split in files}
        transform_fn = datasets["train"] | tft_beam.AnalyzeDataset(preprocessing_fn)
        _ = transform_fn | tft_beam.WriteTransformFn(folder)
        for split, dataset in datasets.items():
            _ = (
                (dataset, transform_fn)
                | f"Transform {split}" >> tft_beam.TransformDataset(output_record_batches=True)
                | f"Write {split}" >> tft_beam.WriteExamples(folder / split)
            )
    return tft.TFTransformOutput(folder)


def train(output: tft.TFTransformOutput, pattern: pathlib.Path) -> keras.Model:
    inputs = output.transformed_inputs(exclude=[LABEL, ROW], keras=keras)
    columns = [keras.layers.Reshape([1])(inputs[name]) for name in census_data.NUMBERS]
    for name in census_data.CATEGORIES:
        ids = output.num_buckets_for_transformed_feature(name)
        columns.append(keras.layers.Embedding(ids, 8)(inputs[name]))
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Concatenate()(columns))
    classifier = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    classifier.compile(keras.optimizers.Adam(0.003), "binary_crossentropy")
    dataset = output.transformed_dataset(pattern, 128, LABEL, shuffle_buffer=10_000, seed=0)
    dataset = dataset.map(lambda features, label: ({k: features[k] for k in inputs}, label))
    classifier.fit(dataset.repeat(), steps_per_epoch=250, epochs=6, shuffle=False, verbose=0)
    return classifier


def with_preprocessing(output: tft.TFTransformOutput, classifier: keras.Model) -> keras.Model:
    raw = output.raw_inputs(exclude=[LABEL, ROW], keras=keras)
    layer = tft.keras_layers.layer_class(keras)(output, name="transform")
    return keras.Model(raw, classifier(layer(raw)))


def read_back(output: tft.TFTransformOutput, pattern: pathlib.Path) -> dict[str, np.ndarray]:
    """Returns what the pipeline wrote, in the order of the raw file."""
    (batch,) = output.transformed_dataset(pattern, batch_size=1_000_000)
    order = np.argsort(batch.pop(ROW))
    return {name: column.numpy()[order] for name, column in batch.items()}


def main() -> None:
    parser = census_data.parser(__doc__)
    parser.add_argument("--output", type=pathlib.Path, help="keep census.keras in this folder")
    args = parser.parse_args()
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as name:
        scratch, work = pathlib.Path(name), pathlib.Path(name, "transform")
        paths = census_data.find_files(args.folder, scratch)
        files = dict(zip(("train", "test"), paths, strict=True))
        output = transform(files, work, args.v1)
        model = with_preprocessing(output, train(output, work / "train-*"))
        (model_path := (args.output or scratch) / "census.keras").parent.mkdir(
            parents=True, exist_ok=True
        )
        model.save(model_path)
        written = {split: read_back(output, work / f"{split}-*") for split in files}
        shutil.rmtree(work)

        for split, expected in written.items():
            result = scratch / f"{split}.npz"
            script = keras_census_serve.__file__
            subprocess.run([sys.executable, script, model_path, files[split], result], check=True)
            labels = expected.pop(LABEL)
            with np.load(result) as served:
                for feature, column in expected.items():
                    np.testing.assert_array_equal(served[feature], column, feature)
                accuracy = np.mean((served["score"] > 0.5) == labels)
            print(
                f"{split}: accuracy {accuracy:.2%}; all {len(expected)} served features equal the "
                f"pipeline's in all {len(labels)} rows"
            )


if __name__ == "__main__":
    main()
