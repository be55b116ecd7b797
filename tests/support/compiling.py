"""Spares each test's new servers the compiling that a real one does once, as it starts."""

import functools

import pytest
from sqlalchemy import Dialect, Engine, event
from werkzeug.routing import Rule


class _CompiledStatements(dict):
    """SQLAlchemy's keys hold the engine's own dialect object. These hold its name instead."""

    def get(self, key):
        return super().get(self._for_any_engine(key))

    def __setitem__(self, key, statement):
        super().__setitem__(self._for_any_engine(key), statement)

    @staticmethod
    def _for_any_engine(key):
        return tuple(part.name if isinstance(part, Dialect) else part for part in key)


@pytest.fixture(scope="session", autouse=True)
def shared_statements():
    """Gives all engines one cache, the embedded broker's too."""
    cache = _CompiledStatements()
    event.listen(Engine, "engine_connect", lambda c: c.execution_options(compiled_cache=cache))


@pytest.fixture(scope="session", autouse=True)
def lazy_url_builders():
    """Werkzeug compiles two functions for each route, and only ``url_for`` calls them."""
    compile_builder = Rule._compile_builder

    def on_first_call(rule, *options):
        builder = functools.cache(lambda: compile_builder(rule, *options))
        return lambda *arguments, **values: builder()(*arguments, **values)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rule, "_compile_builder", on_first_call)
        yield
