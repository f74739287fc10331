"""Records golden/expected from tensorflow-transform 1.21: `python golden/record.py [CASE...]`.

It alone analyzes, stores, loads and transforms here. tft_compat only words the results as text.
"""

import functools
import json
import pathlib
import sys
import tempfile

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from cases import CASES
from cases.case import EXPECTED

from tft_compat.comparison import assets, description
from tft_compat.testing import golden_file


def analyze(case, metadata, folder):
    # In one batch, since its L-moments depend on how the rows are batched.
    context = tft_beam.Context(
        f"{folder}/temp",
        desired_batch_size=1000,
        force_tf_compat_v1=case.recorded_with_v1,
        # Without it, Beam's runner gives up on a pipeline of several phases.
        use_deep_copy_optimization=True,
    )
    with beam.Pipeline("FnApiRunner", argv=[]) as pipeline, context:
        rows = pipeline | beam.Create(case.rows, reshuffle=False)
        function = functools.partial(case.preprocess, tft)
        transform_fn = (rows, metadata) | tft_beam.AnalyzeDataset(function)
        _ = transform_fn | tft_beam.WriteTransformFn(folder)


def transform(case, output, examples):
    inputs = tf.io.parse_example(examples, case.spec)
    if not case.recorded_with_v1:
        return inputs, output.transform_raw_features(inputs)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        arrays = session.run(
            output.transform_raw_features(tf.io.parse_example(examples, case.spec))
        )
    return inputs, {name: tf.constant(array) for name, array in arrays.items()}


def signature(tensors, spec):
    """Takes each size from the feature spec, as a batch's own may be chance."""
    specs = {}
    for name, tensor in tensors.items():
        shape = [None] * tensor.shape.rank
        if isinstance(tensor, tf.Tensor):
            shape[1:] = spec[name].shape
        specs[name] = type(tf.type_spec_from_value(tensor))(shape, tensor.dtype)
    return description.signature(specs)


def record(case, folder):
    metadata = tft.DatasetMetadata.from_feature_spec(case.spec)
    analyze(case, metadata, folder)
    output, coder = tft.TFTransformOutput(folder), tft.coders.ExampleProtoCoder(metadata.schema)
    inputs, outputs = transform(case, output, [coder.encode(row) for row in case.unseen])
    asset_map = pathlib.Path(folder, "transformed_metadata", "asset_map")
    described = description.Description(
        inputs=signature(inputs, case.spec),
        outputs=signature(outputs, output.transformed_feature_spec()),
        raw_schema=None,
        schema=description.schema(output.transformed_feature_spec(), output.transformed_domains()),
        statistics=None,
        asset_map=description.aliases(
            json.loads(asset_map.read_text()) if asset_map.exists() else {}
        ),
        assets=assets.read_all(output.transform_savedmodel_dir),
    )
    return golden_file.Golden.of(described, inputs, outputs)


def main(names):
    if not (tft.__name__ == "tensorflow_transform" and tft.__version__.startswith("1.21.")):
        sys.exit(
            f"Goldens come from tensorflow-transform 1.21. Got: {tft.__name__} {tft.__version__}"
        )
    for name in names or CASES:
        with tempfile.TemporaryDirectory() as folder:
            golden_file.write(str(EXPECTED / name), record(CASES[name], folder))
        print(f"Recorded {name}")


if __name__ == "__main__":
    main(sys.argv[1:])
