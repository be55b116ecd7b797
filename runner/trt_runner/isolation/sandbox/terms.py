"""What a child is to run, and what it may do."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

MASK_VARIABLE = "TRTBOT_MASK"
"""The Action gives ``trtbot check`` its step's secret values in this variable, as a JSON list."""
# Other variables of uv hold passwords and tokens.
_INSTALLER_SETTING = re.compile(
    r"PIP_\w+|UV_((DEFAULT_|EXTRA_)?INDEX(_URL)?|INDEX_STRATEGY|FIND_LINKS|(BUILD_)?CONSTRAINT"
    r"|OVERRIDE|EXCLUDE(_NEWER)?|RESOLUTION|PRERELEASE|TORCH_BACKEND|OFFLINE|REQUIRE_HASHES"
    r"|NO_(BINARY|BUILD)\w*|HTTP_(\w*TIMEOUT|RETRIES)|CONCURRENT_\w+|INSECURE_HOST|SYSTEM_CERTS"
    r"|NATIVE_TLS|TLS_CA_STORE|CONFIG_FILE|NO_CONFIG|PYTHON_INSTALL_DIR)"
)


@dataclass(frozen=True)
class Isolation:
    """The operator's terms. The default, no sandbox and no limits, suits a laptop."""

    sandbox: bool = False
    network: bool = False
    readable: Sequence[Path] = ()
    """More that the sandbox shows, such as a toolchain."""
    hidden: Sequence[Path] = ()
    """Folders that look empty even where they lie in something readable. The home always does."""
    memory_bytes: int | None = None
    """Memory in use by a child and its descendants. Address space is free: CUDA maps terabytes."""
    processes: int | None = None
    """Threads count too."""
    output_bytes: int | None = None
    prepare_network: bool = False
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Variables for the install step and ``prepare``, and for nothing else."""
    submodule_token: str = field(default="", repr=False)
    masked: Sequence[str] = field(default=(), repr=False, compare=False)
    """More secret values to keep out of output. Unsandboxed children inherit them as they are."""

    @classmethod
    def local(cls) -> "Isolation":
        """Returns the terms of ``trtbot check``."""
        return cls(masked=json.loads(os.environ.get(MASK_VARIABLE) or "[]"))

    def but(self, **changes: Any) -> "Isolation":
        return replace(self, **changes)

    def for_a_fork(self) -> "Isolation":
        return self.but(secrets={}, submodule_token="")


@dataclass(frozen=True)
class Command:
    """A program with what it may use. Paths are the same inside the sandbox as outside.

    A path that is a link gives access to what it leads to, so name a tree's root, never a path
    that the tree's author chose. ``cwd`` is empty unless it is also readable or writable.
    """

    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """Laid over our own environment or, in the sandbox, over a clean minimum."""
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    gpu: bool = False
    offline: bool = False
    """No network in the sandbox, even where the operator allows it."""

    def online(self, isolation: Isolation) -> bool:
        return isolation.network and not self.offline


def harmless_pip_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns pip's and uv's variables, less each that holds an address, which may have a token."""
    plain = ((name, value) for name, value in environ.items() if not re.search("://|@", value))
    return {name: value for name, value in plain if _INSTALLER_SETTING.fullmatch(name)}
