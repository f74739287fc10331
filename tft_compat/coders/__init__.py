"""CSV, tf.Example and instance dicts, to and from Arrow."""

from tft_compat.coders.csv_coder import CsvCoder
from tft_compat.coders.errors import DecodeError, EncodeError
from tft_compat.coders.example_proto_coder import ExampleProtoCoder

__all__ = ["CsvCoder", "DecodeError", "EncodeError", "ExampleProtoCoder"]
