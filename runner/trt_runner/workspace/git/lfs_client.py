"""Downloads objects through Git LFS's batch API, for runners and the Action.

It needs no git-lfs, which NVIDIA's images lack, and which obeys a committed ``.lfsconfig``.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import requests
from pydantic import BaseModel, ValidationError
from requests.adapters import HTTPAdapter, Retry

from trt_runner.workspace.git.lfs import Pointer, object_path
from trt_runner.workspace.git.program import GitError

_MEDIA_TYPE = "application/vnd.git-lfs+json"
_BATCH_SIZE = 100
_TRANSFERS = 8
_TIMEOUT_SECONDS = 60
# A batch request only reads, so it is safe to repeat although it is a POST.
_RETRY = Retry(
    3, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504), allowed_methods=None
)


class _Action(BaseModel):
    href: str
    header: dict[str, str] | None = None


class _Object(BaseModel):
    oid: str
    actions: dict[str, _Action] = {}
    error: dict[str, object] = {}


class _Batch(BaseModel):
    objects: list[_Object]


def download(remote: str, token: str, pointers: Iterable[Pointer], storage: Path) -> None:
    """Stores each object that the remote's own LFS server has, and skips one never pushed."""
    sizes = list({pointer.oid: pointer.size for pointer in pointers}.items())
    with requests.Session() as session, ThreadPoolExecutor(_TRANSFERS) as transfers:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        try:
            for start in range(0, len(sizes), _BATCH_SIZE):
                found = _locate(session, remote, token, dict(sizes[start : start + _BATCH_SIZE]))
                list(transfers.map(partial(_store, session, storage), found))
        except (requests.RequestException, ValidationError) as error:
            # The error's own text would show an object's signed address.
            raise _failure(f"the server gave no valid answer ({type(error).__name__})") from None


def _locate(
    session: requests.Session, remote: str, token: str, sizes: Mapping[str, int]
) -> Iterator[_Object]:
    objects = [{"oid": oid, "size": size} for oid, size in sizes.items()]
    response = session.post(
        f"{remote.removesuffix('.git')}.git/info/lfs/objects/batch",
        json={"operation": "download", "objects": objects},
        headers={"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE},
        auth=("x-access-token", token),
        timeout=_TIMEOUT_SECONDS,
    )
    _require_success(response)
    for found in _Batch.model_validate_json(response.content).objects:
        if found.oid in sizes and "download" in found.actions:
            yield found
        elif found.error.get("code") != 404:
            raise _failure(f"the server rejected it: {found.error.get('message')}")


def _store(session: requests.Session, storage: Path, found: _Object) -> None:
    action, path = found.actions["download"], object_path(storage, found.oid)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, digest = path.with_suffix(".part"), hashlib.sha256()
    with session.get(
        action.href,
        headers=action.header,
        auth=lambda request: request,  # Else an entry in ~/.netrc would replace the headers.
        stream=True,
        timeout=_TIMEOUT_SECONDS,
    ) as response:
        _require_success(response)
        with draft.open("wb") as file:
            for chunk in response.iter_content(1 << 20):
                digest.update(chunk)
                file.write(chunk)
    if digest.hexdigest() != found.oid:
        raise _failure(f"the object {found.oid[:12]} arrived damaged")
    draft.replace(path)


def _require_success(response: requests.Response) -> None:
    if not response.ok:
        cause = f"{response.status_code} {response.text[:300].strip()}"
        raise _failure(f"the server rejected it: {cause}")


def _failure(reason: str) -> GitError:
    return GitError("LFS download", reason)
