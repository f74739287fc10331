"""The old import path of the schema classes of tf.Transform 0.11 and earlier."""

from tft_compat.legacy.dataset_schema import (
    Axis,
    ColumnSchema,
    Domain,
    FixedColumnRepresentation,
    FloatDomain,
    IntDomain,
    ListColumnRepresentation,
    Schema,
    SparseColumnRepresentation,
    SparseIndexField,
    StringDomain,
    from_feature_spec,
)

__all__ = [
    "Axis",
    "ColumnSchema",
    "Domain",
    "FixedColumnRepresentation",
    "FloatDomain",
    "IntDomain",
    "ListColumnRepresentation",
    "Schema",
    "SparseColumnRepresentation",
    "SparseIndexField",
    "StringDomain",
    "from_feature_spec",
]
