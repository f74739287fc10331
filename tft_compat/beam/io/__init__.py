"""Readers and writers that work on Arrow blocks, not on rows."""

from tft_compat.beam.io.encode import EncodeTransformedDataset
from tft_compat.beam.io.read_csv import ReadCsv
from tft_compat.beam.io.read_examples import ReadExamples
from tft_compat.beam.io.read_parquet import ReadParquet
from tft_compat.beam.io.write_examples import WriteExamples
from tft_compat.beam.io.write_parquet import WriteParquet

__all__ = [
    "EncodeTransformedDataset",
    "ReadCsv",
    "ReadExamples",
    "ReadParquet",
    "WriteExamples",
    "WriteParquet",
]
