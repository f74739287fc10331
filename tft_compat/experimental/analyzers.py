"""The experimental analyzers, under tf.Transform's module path."""

from tft_compat.analyzers.custom import (
    CacheablePTransformAnalyzer,
    PTransformAnalyzerCacheCoder,
    SimpleJsonPTransformAnalyzerCacheCoder,
    ptransform_analyzer,
)
from tft_compat.analyzers.vocabularies import approximate_vocabulary

__all__ = [
    "CacheablePTransformAnalyzer",
    "PTransformAnalyzerCacheCoder",
    "SimpleJsonPTransformAnalyzerCacheCoder",
    "approximate_vocabulary",
    "ptransform_analyzer",
]
