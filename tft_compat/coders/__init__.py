"""CSV, tf.Example and instance dicts, to and from Arrow."""
