"""Trains a tf.estimator model on the census output, and exports it with the transform inside.

python examples/census_estimator.py [FOLDER] [--v1] [--export DIR]

It needs `pip install tft_compat[estimator]`. A new process then serves a raw Example from the
export alone, after the transform's directory has been removed.
"""

import os
import pathlib
import subprocess
import sys
import tempfile

import census
import census_data
import tensorflow as tf

import tft_compat as tft
from tft_compat.saved import input_fn_maker

# Plain TensorFlow is all that a server needs.
SERVE = """
import sys
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
results = model.signatures["predict"](examples=tf.constant([sys.stdin.buffer.read()]))
print(f"probability of >50K: {results['probabilities'][0, 1]:.4f}")
"""


def train_and_export(output: pathlib.Path, model_dir: pathlib.Path, exports: pathlib.Path) -> str:
    stored = tft.TFTransformOutput(output)
    columns = [tf.feature_column.numeric_column(name) for name in census_data.NUMBERS]
    for name in census_data.CATEGORIES:
        size = stored.num_buckets_for_transformed_feature(name)
        columns.append(tf.feature_column.categorical_column_with_identity(name, size))
    estimator = tf.estimator.LinearClassifier(columns, str(model_dir))

    metadata, labels = stored.transformed_metadata, [census_data.LABEL]
    train = input_fn_maker.build_training_input_fn(metadata, output / "train-*", 128, labels)
    estimator.train(train, steps=1000)
    test = input_fn_maker.build_training_input_fn(
        metadata, output / "test-*", 1000, labels, num_epochs=1, randomize_input=False
    )
    print(f"accuracy: {estimator.evaluate(test)['accuracy']:.4f}")

    receiver = input_fn_maker.build_parsing_transforming_serving_input_receiver_fn(
        stored.raw_metadata, stored.transform_savedmodel_dir, exclude_raw_keys=labels
    )
    return os.fsdecode(estimator.export_saved_model(str(exports), receiver))


def first_example(path: str) -> bytes:
    """Returns a file's first person as a raw Example."""
    lines = tf.data.TextLineDataset(path, "GZIP" if path.endswith(".gz") else "")
    line = next(filter(census_data.is_record, map(bytes.decode, lines.as_numpy_iterator())))
    schema = census.METADATA.schema
    row = tft.coders.CsvCoder(census_data.COLUMNS, schema).decode(census_data.tidy(line))
    return tft.coders.ExampleProtoCoder(schema).encode(row)


def main() -> None:
    parser = census_data.parser(__doc__)
    parser.add_argument(
        "--export", type=pathlib.Path, help="keep the exported model in this folder"
    )
    args = parser.parse_args()
    if not hasattr(tf, "estimator"):
        raise SystemExit(
            f"TensorFlow {tf.__version__} has no Estimators: install tft_compat[estimator]."
        )
    with tempfile.TemporaryDirectory() as scratch:
        train, test = census_data.find_files(args.folder, pathlib.Path(scratch))
        with tempfile.TemporaryDirectory() as work:
            output = pathlib.Path(work, "output")
            census.transform(train, test, output, args.v1)
            exports = args.export or pathlib.Path(scratch, "exports")
            export = train_and_export(output, pathlib.Path(work, "model"), exports)
        sys.stdout.flush()
        subprocess.run([sys.executable, "-c", SERVE, export], input=first_example(test), check=True)


if __name__ == "__main__":
    main()
