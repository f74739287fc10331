"""A program in the API of 2017: one pipeline analyzes and stores, and a second applies.

python examples/old_scale.py [--v1]
"""

import argparse
import os
import tempfile
from typing import Any

import apache_beam as beam
import tensorflow as tf

import tft_compat as tft
from tft_compat.beam import impl as beam_impl
from tft_compat.beam.tft_beam_io import beam_metadata_io, transform_fn_io
from tft_compat.tf_metadata import dataset_metadata, dataset_schema


def preprocessing_fn(inputs: dict[str, Any]) -> dict[str, Any]:
    return {"x_scaled": tft.scale_to_0_1(inputs["x"])}


def analyze(folder: str) -> None:
    schema = dataset_schema.from_feature_spec({"x": tf.io.FixedLenFeature((), tf.float32, 0)})
    metadata = dataset_metadata.DatasetMetadata(schema)
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        data = pipeline | beam.Create([{"x": 4}, {"x": 1}, {"x": 5}, {"x": 2}])
        transform_fn = (data, metadata) | beam_impl.AnalyzeDataset(
            preprocessing_fn, os.path.join(folder, "work")
        )
        _ = transform_fn | transform_fn_io.WriteTransformFn(os.path.join(folder, "transform"))
        _ = metadata | beam_metadata_io.WriteMetadata(os.path.join(folder, "raw"), pipeline)


def apply(folder: str) -> None:
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        transform_fn = pipeline | transform_fn_io.ReadTransformFn(os.path.join(folder, "transform"))
        metadata = pipeline | beam_metadata_io.ReadMetadata(os.path.join(folder, "raw"))
        data = pipeline | beam.Create([{"x": 6}, {"x": 3}], reshuffle=False)
        rows, _ = ((data, metadata), transform_fn) | beam_impl.TransformDataset()
        _ = rows | beam.Map(lambda row: print(row["x_scaled"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--v1", action="store_true", help="run as a TensorFlow 1 program")
    if parser.parse_args().v1:
        tf.compat.v1.disable_v2_behavior()
    with tempfile.TemporaryDirectory() as folder:
        analyze(folder)
        apply(folder)


if __name__ == "__main__":
    main()
