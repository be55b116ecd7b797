"""What to check, and under which restrictions. The command, the Action and a job all fill this."""

from pathlib import Path

from trt_ci.config.schema import Target
from trt_ci.protocol.messages import Selection
from trt_ci.results import Record
from trt_ci.vocabulary import BackendName
from trt_runner.isolation.sandbox import Isolation
from trt_runner.workspace.tree import Tree


class CheckRequest(Record):
    head: Tree
    base: Tree | None = None
    only_file: str | None = None
    """Check this one model file, with its entry in the config if it has one."""
    target_name: str | None = None
    target: Target | None = None
    """Where given, it overrides the configs in all but ``env``, ``plugins`` and ``tensorrt``."""
    backend: BackendName | None = None
    """Overrides the target's."""
    selection: Selection = Selection()
    cache_dir: Path | None = None
    reuse_exports: bool = True
    """False runs each side's exports, even where both read the same files."""
    trust_head: bool = True
    """False keeps everything that head's files influence out of the cache."""
    isolation: Isolation = Isolation()
    waits: bool = False
    """The caller publishes the verdict meanwhile, so none of the repository's code may live on."""
    hide_rtx_timings: bool = False
    save: Path | None = None
    """The folder that receives head's models as they were checked."""
    rewrites: Path | None = None
    """The folder that receives the file of each of the report's rewrites, under its path."""

    @property
    def some_models(self) -> bool:
        """Whether only the models that the command named are checked."""
        return bool(self.only_file or self.selection.models)
