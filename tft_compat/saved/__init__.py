"""Stored transform_fns: writing them, loading those of any release, and applying them."""
