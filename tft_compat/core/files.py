"""Moved to tft_compat.storage.files."""

import tensorflow as tf

from tft_compat.storage.files import *  # noqa: F403

gfile = tf.io.gfile
