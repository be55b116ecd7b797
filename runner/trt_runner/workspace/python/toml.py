"""Reads TOML that may be invalid, or have any type at any key."""

import sys
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class Table(dict[str, Any]):
    """A table in which a key that is missing or of another type gives an empty value."""

    @classmethod
    def parse(cls, text: str) -> "Table":
        try:
            return cls(tomllib.loads(text))
        except (ValueError, RecursionError):
            return cls()

    def __getitem__(self, key: str) -> "Table":
        return Table(value if isinstance(value := self.get(key), dict) else {})

    def text(self, key: str) -> str:
        return value if isinstance(value := self.get(key), str) else ""

    def texts(self, key: str) -> list[str]:
        return [each for each in self._list(key) if isinstance(each, str)]

    def tables(self, key: str) -> list["Table"]:
        return [Table(each) for each in self._list(key) if isinstance(each, dict)]

    def _list(self, key: str) -> list[object]:
        return value if isinstance(value := self.get(key), list) else []
