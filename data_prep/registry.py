"""A name-to-entry registry with module discovery."""

import importlib
import pkgutil
from collections.abc import Callable
from functools import cached_property

from data_prep.errors import InputError, format_suggestion


class Registry[Entry]:
    """Imports every module of `package` on first use, so a new entry needs only a new file.

    Args:
        entry_description: What error messages call an entry, such as "backbone".
        package: The package whose modules register the built-in entries.
    """

    def __init__(self, entry_description: str, package: str) -> None:
        self._entry_description = entry_description
        self._package = package
        self._registered: dict[str, Entry] = {}
        self.origins: dict[str, str] = {}
        """The digest of the plugin's source code, for each entry that a plugin registered."""

    def register[Registered](self, name: str) -> Callable[[Registered], Registered]:
        """Return a decorator that registers its argument under `name`, which is in lower case."""

        def add_entry(entry: Registered) -> Registered:
            subject = f"the {self._entry_description} name {name!r}"
            if name != name.casefold():
                raise InputError(f"{subject} must be in lower case. Use {name.casefold()!r}.")
            if name in self._registered:
                raise InputError(f"{subject} is already registered. Use another name.")
            self._registered[name] = entry  # type: ignore[assignment]
            return entry

        return add_entry

    @cached_property
    def entries(self) -> dict[str, Entry]:
        for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        return self._registered

    def __getitem__(self, name: str) -> Entry:
        if name not in self.entries:
            hint = format_suggestion(name, self.entries)
            raise InputError(f"unknown {self._entry_description} {name!r}. {hint}")
        return self.entries[name]
