"""The `tft_golden` fixture. Every pytest run loads this module, so it imports no TensorFlow."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tft_compat").addoption(
        "--update-golden",
        action="store_true",
        help="record the goldens of the tft_golden fixture, in place of checking them",
    )


@pytest.fixture
def tft_golden(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`tft_golden(preprocessing_fn, rows, metadata)` checks against this test's own golden.

    It takes the arguments of `tft_compat.testing.assert_matches_golden`. A `folder` is relative
    to the test's file, and is `golden/<module>/<test>` by default.
    """
    from tft_compat import testing

    used = set()

    def check(
        preprocessing_fn: Any, rows: Any, metadata: Any, folder: Any = None, **options: Any
    ) -> None:
        __tracebackhide__ = True
        if folder is None:
            folder = f"golden/{request.path.stem}/{_folder_name(request.node.nodeid)}"
            if folder in used:
                raise ValueError("This test has used its own golden already. Pass a folder.")
            used.add(folder)
        options.setdefault("update", request.config.getoption("--update-golden"))
        path = request.path.parent / folder
        testing.assert_matches_golden(preprocessing_fn, rows, metadata, path, **options)

    return check


def _folder_name(node_id: str) -> str:
    """Returns a name that any file system takes, and that no other test of the module has."""
    name = node_id.partition("::")[2].replace("::", ".")
    plain = re.sub(r"[^\w.\[\]-]", "_", name, flags=re.ASCII)[:100]
    return name if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
