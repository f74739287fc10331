"""Programs that run on either library. Each takes the library as its first argument."""

import importlib

NAMES = "numbers vocabularies keys_and_text phases empty python_function departures stored"
CASES = {name: importlib.import_module(f"cases.{name}").CASE for name in NAMES.split()}
