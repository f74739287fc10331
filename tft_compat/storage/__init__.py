"""Files on any store, checked JSON, and the one way to commit a set of files."""
