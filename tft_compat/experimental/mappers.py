"""The experimental mappers, under tf.Transform's module path."""

from tft_compat.mappers.term_weights import document_frequency, idf
from tft_compat.mappers.vocabulary_lookup import compute_and_apply_approximate_vocabulary

__all__ = ["compute_and_apply_approximate_vocabulary", "document_frequency", "idf"]
