"""Opens base and head for one request: their configs, models and target."""

from dataclasses import dataclass, replace

from trt_ci.config.file import ConfigFile, read_config
from trt_ci.errors import ConfigError, TrtbotError, UsageError
from trt_ci.results import Note
from trt_ci.wording import listing
from trt_runner.check import targets
from trt_runner.check.bar import Bar, bar_of
from trt_runner.check.pairing import renamed
from trt_runner.check.request import CheckRequest
from trt_runner.workspace.side import Side, find_config, open_side
from trt_runner.workspace.tree import Tree


@dataclass(frozen=True)
class Sides:
    target_name: str
    head: Side
    base: Side | None
    notes: list[Note]
    bar: Bar | None = None
    """What base asks."""

    @property
    def both(self) -> list[Side]:
        """Base, if there is one, and then head."""
        return [side for side in (self.base, self.head) if side]


def open_sides(request: CheckRequest, file: ConfigFile | None) -> Sides:
    base_file, later, notes = (
        _base_configs(request.base, file) if request.base else (None, None, [])
    )
    head, base = open_side("head", request.head, file or later, request.only_file), None
    # No annotation or suggestion can point into a file that the branch does not have.
    head = replace(head, file=file)
    bar = None
    if request.base:
        base = open_side("base", request.base, base_file or later, request.only_file)
        bar = bar_of(base, head, request, has_config=bool(file or later))
        base = renamed(base, bar.demands.renames)
    if unknown := [name for name in request.selection.models if name not in head.models]:
        known = listing(list(head.models)) or "none"
        raise UsageError(f"There is no model {listing(unknown)}. The models are: {known}.")
    name, target = targets.choose_target(request, head.config, bar.demands.config if bar else None)
    target = targets.as_configured_by(head.config, name, target)

    def settled(side: Side) -> Side:
        wanted = set(request.selection.models or side.models)
        if base and not wanted <= base.models.keys():
            # Any model that head lacks may turn out to be the chosen one under its old name.
            wanted |= base.models.keys() - head.models.keys()
        own = targets.as_configured_by(side.config, name, target)
        # Plugins and variables can load any file of the tree, which no cache key covers.
        foreign_code = request.isolation.sandbox and base and (own.plugins or own.env)
        return replace(
            side,
            models={name: model for name, model in side.models.items() if name in wanted},
            target=own,
            trusted=side is base or (request.trust_head and not foreign_code),
        )

    return Sides(name, settled(head), settled(base) if base else None, notes, bar)


def _base_configs(
    base: Tree, head_file: ConfigFile | None
) -> tuple[ConfigFile | None, ConfigFile | None, list[Note]]:
    """Base's own config and, for a branch that is older than any, that of the base branch's tip."""
    try:
        own = find_config(base.root)
    except ConfigError as error:
        message = (
            "Base's config is invalid, so base was checked with head's, and head's was compared "
            f"with its valid part: {error}"
        )
        return head_file, None, [Note(kind="info", message=message)]
    if own or head_file or not base.later_config:
        return own, None, []
    path, content = base.later_config
    try:
        later = read_config(content, path)
    except ConfigError as error:
        raise TrtbotError(
            f"This branch is older than {path}, and the base branch's is invalid: {error}"
        ) from None
    message = (
        f"This branch is older than {path}, so it was checked with the base branch's. If a model "
        "cannot be produced that way, merge or rebase onto the base branch."
    )
    return None, later, [Note(kind="info", message=message)]
