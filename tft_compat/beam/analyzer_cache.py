"""The cache of AnalyzeDatasetWithCache."""

from tft_compat.beam.cache_files import ReadAnalysisCacheFromFS, WriteAnalysisCacheToFS
from tft_compat.beam.cache_pruning import entry_keys, prune
from tft_compat.beam.cache_types import (
    BeamAnalysisCache,
    DatasetCache,
    DatasetCacheMetadata,
    DatasetKey,
    make_cache_entry_key,
    validate_dataset_keys,
)

__all__ = [
    "BeamAnalysisCache",
    "DatasetCache",
    "DatasetCacheMetadata",
    "DatasetKey",
    "ReadAnalysisCacheFromFS",
    "WriteAnalysisCacheToFS",
    "entry_keys",
    "make_cache_entry_key",
    "prune",
    "validate_dataset_keys",
]
