"""Golden tests: checks that a preprocessing_fn still learns and gives what it did."""

from tft_compat.testing.checks import assert_matches_golden

__all__ = ["assert_matches_golden"]
