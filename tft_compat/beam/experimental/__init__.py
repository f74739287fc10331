"""The names of tf.Transform's `beam.experimental` package."""

from tft_compat.beam.experimental.analyzer_impls import PTransformAnalyzer

__all__ = ["PTransformAnalyzer"]
