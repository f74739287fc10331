"""What every workload needs: the library under test, a scratch folder, made-up data, and jobs."""

import dataclasses
import gzip
import importlib
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio

sys.path.append(str(pathlib.Path(__file__).parents[1] / "examples"))
import census_data

Job = Callable[[], Any]
Fn = Callable[[dict[str, Any]], dict[str, Any]]
CENSUS_TYPES = {
    name: tf.float32 if name in (*census_data.NUMBERS, "fnlwgt") else tf.string
    for name in census_data.COLUMNS
}


@dataclasses.dataclass
class Bench:
    library: str
    folder: pathlib.Path
    v1: bool
    scale: float
    seed: int
    census: str | None

    def __post_init__(self) -> None:
        self.tft = importlib.import_module(self.library)
        self.tft_beam = importlib.import_module(f"{self.library}.beam")
        self.rng = np.random.default_rng(self.seed)
        self.out = str(self.folder / "out")
        # Part of the import, which this library defers until a name is used.
        _ = self.tft.mean

    def rows(self, at_scale_one: int) -> int:
        return max(int(at_scale_one * self.scale), 1)

    def context(self) -> Any:
        return self.tft_beam.Context(str(self.folder / "tmp"), force_tf_compat_v1=self.v1)

    def metadata(self, types: dict[str, tf.DType]) -> Any:
        spec = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in types.items()}
        return self.tft.DatasetMetadata.from_feature_spec(spec)

    def floats(self, count: int) -> pa.Array:
        return pa.array(self.rng.lognormal(2, 1, count).astype(np.float32))

    def tokens(self, count: int, distinct: int) -> pa.Array:
        ids = self.rng.zipf(1.1, count) % distinct * 2654435761 % 2**32
        return pa.array(ids).cast(pa.large_string()).cast(pa.large_binary())

    def census_lines(self, count: int) -> list[str]:
        path = pathlib.Path(census_data.find_files(self.census, self.folder)[0])
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        lines = list(
            map(census_data.tidy, filter(census_data.is_record, text.decode().split("\n")))
        )
        return [lines[i % len(lines)] for i in range(self.rows(count))]

    def census_file(self, count: int) -> str:
        path = self.folder / "census.csv"
        path.write_text("".join(f"{line}\n" for line in self.census_lines(count)))
        return str(path)

    def census_fn(self) -> Fn:
        tft = self.tft

        def one(name: str, x: tf.Tensor) -> tf.Tensor:
            if x.dtype != tf.string:
                return tft.scale_to_0_1(x)
            x = tf.strings.strip(x)
            return tft.compute_and_apply_vocabulary(x, num_oov_buckets=1, vocab_filename=name)

        return lambda inputs: {name: one(name, inputs[name]) for name in sorted(inputs)}

    def batch_job(self, source: beam.PTransform, config: Any, fn: Fn) -> Job:
        """Record batches in; TFRecords and a transform_fn out."""

        def job() -> None:
            with beam.Pipeline(runner="FnApiRunner") as pipeline, self.context():
                analyze = self.tft_beam.AnalyzeAndTransformDataset(fn, output_record_batches=True)
                dataset, transform_fn = (pipeline | "Read" >> source, config) | analyze
                _ = transform_fn | self.tft_beam.WriteTransformFn(self.out)
                examples = dataset | self.tft_beam.EncodeTransformedDataset()
                _ = examples | beam.io.WriteToTFRecord(f"{self.out}/examples")

        return job

    def parquet_job(self, columns: dict[str, pa.Array], fn: Fn, batch_rows: int = 8192) -> Job:
        """Plain arrays are scalar features, fixed-size lists dense ones, and other lists ragged."""
        arrays, tensors = {}, {}
        for name, column in columns.items():
            if isinstance(column, pa.LargeListArray):
                kind = "ragged_tensor" if name == "ragged" else "varlen_sparse_tensor"
                where = (
                    {"feature_path": {"step": [name]}}
                    if name == "ragged"
                    else {"column_name": name}
                )
                arrays[name], tensors[name] = column, {kind: where}
                continue
            width = getattr(column.type, "list_size", None)
            offsets = np.arange(len(column) + 1) * (width or 1)
            arrays[name] = pa.LargeListArray.from_arrays(
                offsets, column.values if width else column
            )
            shape = {"dim": [{"size": width}]} if width else {}
            tensors[name] = {"dense_tensor": {"column_name": name, "shape": shape}}
        table, path = pa.table(arrays), str(self.folder / "input.parquet")
        pq.write_table(table, path, row_group_size=batch_rows, use_compliant_nested_type=False)
        representations = {k: schema_pb2.TensorRepresentation(**v) for k, v in tensors.items()}
        source = beam.io.ReadFromParquetBatched(path) | beam.FlatMap(pa.Table.to_batches)
        return self.batch_job(source, tfxio.TensorAdapterConfig(table.schema, representations), fn)


def census_row(line: str) -> dict[str, Any]:
    cells = zip(CENSUS_TYPES.items(), line.split(","), strict=True)
    return {name: float(cell) if dtype is tf.float32 else cell for (name, dtype), cell in cells}
