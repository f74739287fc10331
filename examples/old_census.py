"""The census job in the API of 2017, with only its imports and TensorFlow's own names changed.

python examples/old_census.py [FOLDER] [--v1] [--output DIR]
"""

import argparse
import pathlib
import tempfile
from typing import Any

import apache_beam as beam
import census_data
import tensorflow as tf

import tft_compat as tft
from tft_compat.beam import impl as beam_impl
from tft_compat.beam.tft_beam_io import transform_fn_io
from tft_compat.coders import csv_coder, example_proto_coder
from tft_compat.tf_metadata import dataset_metadata, dataset_schema


def raw_metadata() -> dataset_metadata.DatasetMetadata:
    dtypes = dict.fromkeys(census_data.NUMBERS, tf.float32)
    dtypes |= dict.fromkeys([*census_data.CATEGORIES, census_data.LABEL], tf.string)
    columns = {
        name: dataset_schema.ColumnSchema(dtype, [], dataset_schema.FixedColumnRepresentation())
        for name, dtype in dtypes.items()
    }
    return dataset_metadata.DatasetMetadata(dataset_schema.Schema(columns))


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    def label_id(label: tf.Tensor) -> tf.Tensor:
        ids = tf.range(len(census_data.LABELS), dtype=tf.int64)
        initializer = tf.lookup.KeyValueTensorInitializer(census_data.LABELS, ids)
        return tf.lookup.StaticHashTable(initializer, default_value=-1).lookup(label)

    outputs = {name: tft.scale_to_0_1(inputs[name]) for name in census_data.NUMBERS}
    outputs |= {name: tft.string_to_int(inputs[name]) for name in census_data.CATEGORIES}
    outputs[census_data.LABEL] = tft.map(label_id, inputs[census_data.LABEL])
    return {name: tft.map(lambda x: tf.expand_dims(x, -1), x) for name, x in outputs.items()}


def transform(train: str, test: str, output: pathlib.Path) -> None:
    metadata = raw_metadata()
    converter = csv_coder.CsvCoder(census_data.COLUMNS, metadata.schema)

    def read(split: str, path: str) -> tuple[beam.PCollection, Any]:
        rows = (
            pipeline
            | f"Read {split}" >> beam.io.ReadFromText(path)
            | f"Filter {split}" >> beam.Filter(census_data.is_record)
            | f"Tidy {split}" >> beam.Map(census_data.tidy)
            | f"Decode {split}" >> beam.Map(converter.decode)
        )
        return rows, metadata

    def write(split: str, rows: beam.PCollection, transformed_metadata: Any) -> None:
        coder = example_proto_coder.ExampleProtoCoder(transformed_metadata.schema)
        _ = rows | f"Write {split}" >> beam.io.WriteToTFRecord(str(output / split), coder=coder)

    with tempfile.TemporaryDirectory() as work, beam.Pipeline(runner="FnApiRunner") as pipeline:
        analyze = beam_impl.AnalyzeAndTransformDataset(preprocessing_fn, output_dir=work)
        dataset, transform_fn = read("train", train) | analyze
        write("train", *dataset)
        write("test", *((read("test", test), transform_fn) | beam_impl.TransformDataset()))
        _ = transform_fn | transform_fn_io.WriteTransformFn(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "folder", nargs="?", help="holds adult.data and adult.test; default: a sample"
    )
    parser.add_argument("--v1", action="store_true", help="run as a TensorFlow 1 program")
    parser.add_argument("--output", type=pathlib.Path, help="keep the results in this folder")
    args = parser.parse_args()
    if args.v1:
        tf.compat.v1.disable_v2_behavior()
    with tempfile.TemporaryDirectory() as scratch:
        output = args.output or pathlib.Path(scratch, "output")
        transform(*census_data.find_files(args.folder, pathlib.Path(scratch)), output)
        for split in ("train", "test"):
            print(split, *sorted(path.name for path in output.glob(f"{split}-*")))


if __name__ == "__main__":
    main()
