"""A flat column: one key of an instance dict, a tf.Example or a CSV file."""

import contextlib
import dataclasses
import enum
import functools
import math
import numbers
from typing import Any

import numpy as np
import pyarrow as pa

from tft_compat.coders.errors import EncodeError, MissingValueError, ValueTypeError, show

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
SEQUENCES = (list, tuple, range)


class Kind(enum.IntEnum):
    """The three types of value, by their field numbers in `tf.train.Feature`."""

    BYTES = 1
    FLOAT = 2
    INT = 3


ARROW_TYPES = {Kind.BYTES: pa.large_binary(), Kind.FLOAT: pa.float32(), Kind.INT: pa.int64()}
NUMPY_TYPES: dict[Kind, Any] = {Kind.BYTES: object, Kind.FLOAT: np.float32, Kind.INT: np.int64}
EXPECTED = {Kind.BYTES: "text or bytes", Kind.FLOAT: "a number", Kind.INT: "an int64 integer"}


@dataclasses.dataclass(frozen=True)
class Column:
    """One list of values in each row.

    Attributes:
        key: The name under which rows hold it.
        feature: The name of the tensor that it is, or is a part of.
        kind: The type of its values.
        shape: The shape of a dense feature, with -1 for unknown sizes; otherwise None.
        default: The flat values of a dense feature in rows that lack it.
    """

    key: str
    feature: str
    kind: Kind
    shape: tuple[int, ...] | None = None
    default: tuple[Any, ...] | None = None

    @functools.cached_property
    def size(self) -> int | None:
        """How many values each row has, if that is fixed and known."""
        return None if self.shape is None or -1 in self.shape else math.prod(self.shape)

    @functools.cached_property
    def _plain_dtype_kind(self) -> str:
        return {Kind.BYTES: "S", Kind.FLOAT: "f", Kind.INT: "i"}[self.kind]

    @property
    def label(self) -> str:
        part = "" if self.key == self.feature else f' (key "{self.key}")'
        return f'Feature "{self.feature}"{part}'

    def count_problem(self, count: int) -> str:
        return (
            f'FixedLenFeature "{self.key}" got wrong number of values. '
            f"Expected {self.size} but got {count}"
        )

    def absent_values(self) -> list[Any]:
        """The values of a row that has none."""
        if self.shape is None or self.size == 0:
            return []
        if self.default is None:
            raise MissingValueError(
                f"{self.label} has no value. Supply one, give its FixedLenFeature a "
                "default_value, or make it a VarLenFeature."
            )
        return list(self.default)

    def flatten(self, cell: Any) -> list[Any]:
        """Checks one row's entry, and returns its values as Python ints, floats or bytes."""
        if cell is None:
            return self.absent_values()
        if hasattr(cell, "__array__"):
            array = np.asarray(cell)
            fits = array.ndim == 1 if self.shape is None else array.shape == self.shape
            if fits and array.dtype.kind == self._plain_dtype_kind:
                return array.ravel().tolist()  # type: ignore[no-any-return]
            cell = array.tolist()
        if not isinstance(cell, SEQUENCES):
            if self.shape:
                raise ValueTypeError(
                    f"{self.label} expects a list of shape {list(self.shape)}, got {show(cell)}"
                )
            return [self._checked(cell)]
        if self.shape == ():
            raise ValueTypeError(f"{self.label} expects a scalar, got a list: {show(cell)}")
        values = self._unnest(cell) if self.shape and len(self.shape) > 1 else list(cell)
        if self.size is not None and len(values) != self.size:
            raise EncodeError(self.count_problem(len(values)))
        return self._all_checked(values)

    def to_cell(self, values: list[Any]) -> Any:
        """The inverse of `flatten`: a scalar, an array of the dense shape, or the list."""
        if self.shape is None:
            return values
        if self.size is not None and len(values) != self.size:
            raise EncodeError(self.count_problem(len(values)))
        if not self.shape:
            return values[0]
        return np.array(values, NUMPY_TYPES[self.kind]).reshape(self.shape if self.size else -1)

    def _unnest(self, cell: Any) -> list[Any]:
        array = np.asarray(cell, dtype=object)
        shape = self.shape or ()
        # The right count in another shape of the same rank is most likely a transpose.
        if array.size == self.size and array.ndim == len(shape) and array.shape != shape:
            raise EncodeError(f"{self.label} expects shape {list(shape)}, got {list(array.shape)}")
        return list(array.ravel())

    def _all_checked(self, values: list[Any]) -> list[Any]:
        types = set(map(type, values))
        if self.kind is Kind.INT:
            if types == {int} and min(values) >= INT64_MIN and max(values) <= INT64_MAX:
                return values
        elif types == ({float} if self.kind is Kind.FLOAT else {bytes}):
            return values
        elif types == {str} and self.kind is Kind.BYTES:
            with contextlib.suppress(UnicodeError):
                return list(map(str.encode, values))
        return list(map(self._checked, values))

    def _checked(self, value: Any) -> Any:
        if hasattr(value, "__array__"):
            value = np.asarray(value).tolist()
        try:
            if self.kind is Kind.BYTES:
                if isinstance(value, str):
                    return value.encode()
                if isinstance(value, bytes | bytearray):
                    return bytes(value)
            elif self.kind is Kind.FLOAT:
                if isinstance(value, numbers.Number) and not isinstance(value, complex):
                    return float(value)  # type: ignore[arg-type]
            elif isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
                if not INT64_MIN <= value <= INT64_MAX:
                    raise OverflowError
                return int(value)
        except OverflowError:
            raise EncodeError(f"{self._expectation(value)}, which is out of range") from None
        except UnicodeError:
            raise EncodeError(f"{self._expectation(value)}, which is not valid Unicode") from None
        raise ValueTypeError(self._expectation(value))

    def _expectation(self, value: Any) -> str:
        return f"{self.label} expects {EXPECTED[self.kind]}, got {show(value)}"
