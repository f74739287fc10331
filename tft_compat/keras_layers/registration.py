"""Tells each Keras the layer's name, so that `import tft_compat` is enough to load a model.

This runs while TensorFlow may be half imported, so it imports nothing else until a model loads.
"""

import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tft_compat.keras_layers import layer_class

PACKAGES = ("keras", "tf_keras")
# Saved models hold these two, so they never change.
NAMESPACE, CLASS_NAME = "tft_compat", "TransformFeaturesLayer"


def install() -> None:
    """Registers with a Keras that is imported already at once, and with any other on import."""
    waiting = set(PACKAGES) - sys.modules.keys()
    for package in set(PACKAGES) - waiting:
        _register(sys.modules[package])
    if waiting:
        sys.meta_path.insert(0, _Watcher(waiting))


def _register(keras: ModuleType) -> None:
    class TransformFeaturesLayer:
        """Stands in for the layer's class until that is needed."""

        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            return layer_class(keras).from_config(config)

    # None in sys.modules blocks an import.
    if keras is not None:
        known = keras.utils.get_custom_objects()
        known.setdefault(f"{NAMESPACE}>{CLASS_NAME}", TransformFeaturesLayer)


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._packages:
            return None
        # Only the later finders, since an earlier one may be waiting for this answer.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _RegisteringLoader(spec.loader)
                return spec
        return None


class _RegisteringLoader(importlib.abc.Loader):
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)
