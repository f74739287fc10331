"""The names of tf.Transform's `experimental` package."""

from tft_compat.analyzers.custom import (
    CacheablePTransformAnalyzer,
    PTransformAnalyzerCacheCoder,
    SimpleJsonPTransformAnalyzerCacheCoder,
    ptransform_analyzer,
)
from tft_compat.analyzers.vocabularies import approximate_vocabulary
from tft_compat.annotators import (
    annotate_sparse_output_shape,
    annotate_true_sparse_output,
    get_vocabulary_size_by_name,
)
from tft_compat.mappers.term_weights import document_frequency, idf
from tft_compat.mappers.vocabulary_lookup import compute_and_apply_approximate_vocabulary

__all__ = [
    "CacheablePTransformAnalyzer",
    "PTransformAnalyzerCacheCoder",
    "SimpleJsonPTransformAnalyzerCacheCoder",
    "annotate_sparse_output_shape",
    "annotate_true_sparse_output",
    "approximate_vocabulary",
    "compute_and_apply_approximate_vocabulary",
    "document_frequency",
    "get_vocabulary_size_by_name",
    "idf",
    "ptransform_analyzer",
]
