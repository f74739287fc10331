"""Makes `import tensorflow_transform` answer with this library, for code that cannot be edited."""

import importlib
import importlib.abc
import importlib.util
import os
import runpy
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any

import tft_compat

_ALIAS = "tensorflow_transform"
# A process with this folder on its path installs the alias when it first imports that name.
FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "alias_path")


class _Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Without this, Python would run each submodule a second time, and make two of each class."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, dot, rest = name.partition(".")
        own = importlib.util.find_spec(f"tft_compat.{rest}") if package == _ALIAS and dot else None
        return own and ModuleSpec(name, self, loader_state=own)

    def create_module(self, spec: ModuleSpec) -> types.ModuleType:
        module = importlib.import_module(spec.loader_state.name)
        spec.loader_state = module.__spec__
        return module

    def exec_module(self, module: Any) -> None:
        # The import system has just given the module the alias's spec.
        module.__spec__ = module.__spec__.loader_state


def install_alias() -> None:
    """Makes `tensorflow_transform` and its submodules the module objects of this library.

    It also holds in the processes that this one starts, through `PYTHONPATH`. Give workers on
    other machines `--beam_plugins=tft_compat.alias_path.tensorflow_transform`.
    """
    present = sys.modules.get(_ALIAS)
    if present is tft_compat:
        return
    if present is not None:
        raise RuntimeError(
            "The real tensorflow_transform is already imported, and the two cannot be mixed. Call "
            "install_alias() before anything imports it, or start with `tft-compat run SCRIPT`."
        )
    sys.meta_path.insert(0, _Submodules())
    sys.modules[_ALIAS] = tft_compat
    # multiprocessing hands its children sys.path; Beam's workers get the environment.
    sys.path.insert(0, FOLDER)
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join([FOLDER, inherited]) if inherited else FOLDER


def run_script(script: str, args: list[str]) -> None:
    """Runs a file as `python SCRIPT ARGS...` would, with the alias installed."""
    if not os.path.exists(script):
        raise FileNotFoundError(f"The script {script} does not exist.")
    install_alias()
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    sys.argv = [script, *args]
    runpy.run_path(script, run_name="__main__")
