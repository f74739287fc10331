"""Names that tf.Transform removed, each a thin call of today's API."""
