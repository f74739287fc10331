"""Tells whether two transform_fns are equivalent. Golden tests and the command share it."""

# float32 has seven digits, and the order of a graph's operations may change the last two.
DEFAULT_RTOL = 1e-5


def check_rtol(rtol: float) -> None:
    if not 0 <= rtol < 1:
        raise ValueError(f"rtol must be at least 0 and less than 1. Got: {rtol}")
