"""What the coders of single instance dicts have in common."""

from collections.abc import Callable
from typing import Any

from tft_compat.coders.columns import Column
from tft_compat.coders.errors import DecodeError, EncodeError
from tft_compat.coders.features import Layout


class RowCoder:
    """Has the methods that Beam's sources and sinks call, without importing Beam's Coder."""

    def __init__(self, schema: Any) -> None:
        self._layout = Layout(schema)

    def is_deterministic(self) -> bool:
        return True

    def to_type_hint(self) -> Any:
        return Any

    def _instance(self, read: Callable[[Column], list[Any] | None]) -> dict[str, Any]:
        """Makes an instance dict of each column's values, which `read` gives as None if absent."""
        instance = {}
        try:
            for key, column in self._layout.columns.items():
                values = read(column)
                instance[key] = column.to_cell(column.absent_values() if values is None else values)
            self._layout.check_row(instance)
        except EncodeError as error:
            raise DecodeError(str(error)) from None
        return instance
