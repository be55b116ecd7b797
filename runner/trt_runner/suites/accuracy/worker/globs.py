"""Names many nodes by a few globs, for ``keep_fp32``."""

import re
from collections.abc import Collection, Iterator, Mapping

from trt_ci.results import Node
from trt_ci.rules import glob_matches

_MOST_BY_NAME = 3
_MOST_MATCHES_EACH = 4
_COSTLY = re.compile("Conv|Gemm|MatMul|Einsum|Attention|LSTM|GRU|RNN|If|Loop|Scan")
_FREE = ("Cast", "Constant", "Identity")


def short_globs(wanted: Collection[str], nodes: Mapping[str, Node]) -> list[str]:
    """Returns globs that match the ``wanted`` nodes, few others, and no other costly one."""
    left = {tag: node.name for tag, node in nodes.items() if tag in wanted}
    if len(left) <= _MOST_BY_NAME:
        return list(dict.fromkeys(left.values()))
    covers = {}
    for pattern in dict.fromkeys(p for name in left.values() for p in _patterns(name)):
        matched = {tag for tag, node in nodes.items() if glob_matches(pattern, node.name)}
        ours = matched & left.keys()
        others = [nodes[tag].operator for tag in matched - ours if nodes[tag].operator not in _FREE]
        few = len(ours) + len(others) <= _MOST_MATCHES_EACH * len(ours)
        if few and not any(map(_COSTLY.match, others)):
            covers[pattern] = ours
    globs = []
    while covers:
        best = min(covers, key=lambda pattern: (-len(covers[pattern] & left.keys()), len(pattern)))
        if len(covers[best] & left.keys()) < 2:
            break
        globs.append(best)
        left = {tag: name for tag, name in left.items() if tag not in covers[best]}
    return list(dict.fromkeys([*globs, *left.values()]))


def _patterns(name: str) -> Iterator[str]:
    """Yields the name in any layer, the module that holds it, and each end of those."""
    general = re.sub(r"_?\d+$|\d+", "*", name)
    module, slash, _ = general.rpartition("/")
    for whole in (general, *([f"{module}/*"] if slash else [])):
        yield whole
        for word in re.finditer(r"(?<=[/_.])[A-Za-z]{3}", whole):
            yield f"*{whole[word.start() :]}"
