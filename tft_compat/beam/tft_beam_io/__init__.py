"""Reads and writes transform_fns and metadata in a pipeline."""

from tft_compat.beam.tft_beam_io.beam_metadata_io import ReadMetadata as ReadMetadata
from tft_compat.beam.tft_beam_io.beam_metadata_io import WriteMetadata
from tft_compat.beam.tft_beam_io.transform_fn_io import ReadTransformFn, WriteTransformFn

__all__ = ["ReadTransformFn", "WriteMetadata", "WriteTransformFn"]
