"""Installs the alias in a worker, which finds this file on its path or as a Beam plugin."""

import sys

from tft_compat.alias import install_alias

if __name__ == "tensorflow_transform":
    # An import returns whatever is under its name afterwards, which will be the library.
    del sys.modules[__name__]
install_alias()
