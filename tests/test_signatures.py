"""Every public signature equals tf.Transform 1.21's, as listed in signatures.txt."""

import functools
import importlib
import inspect
import pathlib

import pytest

import tft_compat as tft

LINES = pathlib.Path(__file__).with_name("signatures.txt").read_text().splitlines()
EXPECTED = {line[: line.index("(")]: line[line.index("(") :] for line in LINES if line[0] != "#"}
# Options that only this library has. They come last.
ADDED = {"allow_pickle", "output_dir", "keras", "kwargs"}


@pytest.mark.parametrize("name", EXPECTED)
def test_signature(name):
    module, _, path = name.partition(":")
    found = functools.reduce(
        getattr, path.split("."), importlib.import_module(f"tft_compat{module}")
    )
    if path == "TransformFeaturesLayer":
        # Python 3.10 would report the arguments of Keras's __new__.
        found = functools.partial(found.__init__, None)
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(found).parameters.values()
        if p.name not in ADDED or p.name in EXPECTED[name]
    ]
    assert str(inspect.Signature(parameters)) == EXPECTED[name]


def test_the_list_covers_every_exported_name():
    listed = {name.partition(":")[2] for name in EXPECTED}
    assert {*tft.__all__, *tft.experimental.__all__} - listed == {
        "__version__",
        "install_alias",
    } & {*tft.__all__}
