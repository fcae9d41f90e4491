"""Imports chosen modules of an engine as they are, and leaves the rest of the engine out.

A name from a module that is left out is the double that a test gives for it, or else `Absent`.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from unittest.mock import patch


class Absent:
    """Serves as a base class, a decorator or a type during the import. Any later use raises."""

    importing = False

    def __init__(self, name):
        self._name = name

    def _use(self, *_, **__):
        assert Absent.importing, f"the engine uses {self._name}, which needs a double"
        return self

    __call__ = __getitem__ = __or__ = __ror__ = _use

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Absent(f"{self._name}.{name}")

    def __bool__(self):
        self._use()
        return False

    def __mro_entries__(self, bases):
        return ()


class Importer:
    def __init__(self, real, doubles):
        self.real, self.doubles = real, doubles
        self.packages = {name.partition(".")[0] for name in (*real, *doubles)}

    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] not in self.packages or name in self.real:
            return None
        found = PathFinder.find_spec(name, path)
        spec = ModuleSpec(name, self)
        spec.submodule_search_locations = list(found and found.submodule_search_locations or [])
        return spec

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        def look_up(name):
            if name.startswith("__"):
                raise AttributeError(name)
            if PathFinder.find_spec(name, module.__path__):
                return importlib.import_module(f"{module.__name__}.{name}")
            return Absent(f"{module.__name__}.{name}")

        vars(module).update(self.doubles.get(module.__name__, {}), __getattr__=look_up)


def load(real, doubles):
    """Imports the modules named in `real`. `doubles` has {name: value} for some of the others."""
    sys.meta_path.insert(0, Importer(real, doubles))
    # A function under torch.compile is left out too, since to load the compiler takes seconds.
    with patch.object(Absent, "importing", True), patch("torch.compile", Absent("torch.compile")):
        for name in real:
            importlib.import_module(name)
