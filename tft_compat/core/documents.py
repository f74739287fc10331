"""Moved to tft_compat.storage.documents."""

from tft_compat.storage.documents import *  # noqa: F403
