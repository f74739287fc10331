"""Analyzes and transforms the census data, then applies the stored result to the test split.

python examples/census.py [FOLDER] [--v1] [--output DIR]
"""

import pathlib
import tempfile
from typing import Any

import apache_beam as beam
import census_data
import tensorflow as tf

import tft_compat as tft
import tft_compat.beam as tft_beam

METADATA = tft.DatasetMetadata.from_feature_spec(
    {name: tf.io.FixedLenFeature([], tf.float32) for name in census_data.NUMBERS}
    | {name: tf.io.FixedLenFeature([], tf.string) for name in census_data.CATEGORIES}
    | {census_data.LABEL: tf.io.FixedLenFeature([], tf.string)}
)


def preprocessing_fn(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    outputs = {name: tft.scale_to_0_1(inputs[name]) for name in census_data.NUMBERS}
    for name in census_data.CATEGORIES:
        outputs[name] = tft.compute_and_apply_vocabulary(
            inputs[name], num_oov_buckets=1, vocab_filename=name
        )
    with tf.init_scope():
        ids = tf.range(len(census_data.LABELS), dtype=tf.int64)
        labels = tf.lookup.KeyValueTensorInitializer(census_data.LABELS, ids)
        table = tf.lookup.StaticHashTable(labels, default_value=-1)
    outputs[census_data.LABEL] = table.lookup(inputs[census_data.LABEL])
    return outputs


def read(pipeline: beam.Pipeline, path: str) -> tuple[beam.PCollection, Any]:
    rows = (
        pipeline
        | beam.io.ReadFromText(path)
        | beam.Filter(census_data.is_record)
        | beam.Map(census_data.tidy)
        | beam.Map(tft.coders.CsvCoder(census_data.COLUMNS, METADATA.schema).decode)
    )
    return rows, METADATA


def transform(train: str, test: str, output: pathlib.Path, v1: bool) -> None:
    with (
        tempfile.TemporaryDirectory() as temp_dir,
        tft_beam.Context(temp_dir, force_tf_compat_v1=v1),
        beam.Pipeline(runner="FnApiRunner") as pipeline,
    ):
        analyze = tft_beam.AnalyzeAndTransformDataset(preprocessing_fn, output_record_batches=True)
        dataset, transform_fn = read(pipeline, train) | analyze
        _ = dataset | tft_beam.WriteExamples(str(output / "train"))
        _ = transform_fn | tft_beam.WriteTransformFn(output)

    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        inputs = read(pipeline, test), pipeline | tft_beam.ReadTransformFn(output)
        dataset = inputs | tft_beam.TransformDataset(output_record_batches=True)
        _ = dataset | tft_beam.WriteExamples(str(output / "test"))


def main() -> None:
    parser = census_data.parser(__doc__)
    parser.add_argument("--output", type=pathlib.Path, help="keep the results in this folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = args.output or pathlib.Path(scratch, "output")
        transform(*census_data.find_files(args.folder, pathlib.Path(scratch)), output, args.v1)
        for split in ("train", "test"):
            records = tf.data.TFRecordDataset(sorted(map(str, output.glob(f"{split}-*"))))
            print(f"{split}: {sum(len(batch) for batch in records.batch(10_000))} rows")
        stored = tft.TFTransformOutput(output)
        for name in census_data.CATEGORIES:
            tokens = stored.vocabulary_by_name(name)
            print(f"{name}: {len(tokens)} tokens, the commonest {tokens[0].decode()}")


if __name__ == "__main__":
    main()
