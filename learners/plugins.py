"""User-defined learners, backbones and readers, as source code that can be sent to workers."""

import importlib
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from data_prep.cache import get_cache_path
from data_prep.errors import InputError
from data_prep.filesystem import write_atomically
from data_prep.hashing import compute_digest
from data_prep.readers.base import READERS
from data_prep.registry import Registry
from learners.backbones.base import BACKBONES
from learners.methods.base import METHODS

REGISTRIES: tuple[Registry[Any], ...] = (METHODS, BACKBONES, READERS)
PROJECT_PACKAGES = ["data_prep", "learners", "orchestrator"]

_active_plugins: list["Plugin"] = []


@dataclass(frozen=True)
class Plugin:
    module: str
    sources: tuple[tuple[str, bytes], ...]
    """The module and each file that it imports from its directory: (relative path, content)."""

    @classmethod
    def from_file(cls, path: Path) -> "Plugin":
        if not (path.is_file() and path.suffix == ".py" and path.stem.isidentifier()):
            raise InputError(
                f"the plugin {path} must be an existing .py file whose name is a valid module "
                "name, such as my_methods.py."
            )
        finder = ModuleFinder([str(path.parent)], excludes=PROJECT_PACKAGES)
        try:
            finder.load_file(str(path))
        except SyntaxError as error:
            raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}.") from error
        filenames = {vars(module)["__file__"] for module in finder.modules.values()}
        sources = [
            (source_path.relative_to(path.parent).as_posix(), source_path.read_bytes())
            for source_path in {Path(filename) for filename in filenames if filename}
        ]
        return cls(path.stem, tuple(sorted(sources)))

    @cached_property
    def id(self) -> str:
        return compute_digest(
            [(name, content.replace(b"\r\n", b"\n").hex()) for name, content in self.sources]
        )

    @property
    def directory(self) -> Path:
        return get_cache_path(f"code/{self.id}")


class Plugins(tuple[Plugin, ...]):
    """Unpickling activates the plugins, so this must be pickled before any job that needs them."""

    def __reduce__(self) -> Any:
        return activate_plugins, (list(self),)


def get_active_plugins() -> Plugins:
    return Plugins(_active_plugins)


def load_plugins(paths: Sequence[Path]) -> None:
    activate_plugins([Plugin.from_file(path.expanduser().absolute()) for path in paths])


def activate_plugins(plugins: list[Plugin]) -> Plugins:
    """Replace the active plugins. Each runs from a copy, so edits cannot affect a running sweep."""
    if plugins != _active_plugins:
        _deactivate_plugins()
        for plugin in plugins:
            _active_plugins.append(plugin)
            _import_plugin(plugin)
    return get_active_plugins()


def _import_plugin(plugin: Plugin) -> None:
    for name, content in plugin.sources:
        with write_atomically(plugin.directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    existing_names = [set(registry.entries) for registry in REGISTRIES]
    directory = str(plugin.directory)
    sys.path.insert(0, directory)
    importlib.invalidate_caches()
    try:
        importlib.import_module(plugin.module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last_frame = [frame for frame in frames if frame.filename.startswith(directory)][-1]
        location = f"{Path(last_frame.filename).name}, line {last_frame.lineno}"
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error
    finally:
        for registry, names in zip(REGISTRIES, existing_names, strict=True):
            registry.origins |= dict.fromkeys(registry.entries.keys() - names, plugin.id)


def _deactivate_plugins() -> None:
    for registry in REGISTRIES:
        for name in registry.origins:
            del registry.entries[name]
        registry.origins.clear()
    while _active_plugins:
        directory = str(_active_plugins.pop().directory)
        sys.path[:] = [entry for entry in sys.path if entry != directory]
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(directory):
                del sys.modules[name]
