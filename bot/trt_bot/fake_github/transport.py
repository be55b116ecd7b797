"""Git's smart HTTP protocol and the Git LFS batch API, both for reading only."""

from __future__ import annotations

import gzip
import subprocess
from collections.abc import Iterator
from typing import TYPE_CHECKING

import flask
from flask import abort, request
from flask.typing import ResponseReturnValue

from trt_bot.fake_github.bare import git_environment
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.webhooks import Json

if TYPE_CHECKING:
    from trt_bot.fake_github.server import GitHub

_READ_ONLY = "Write access to repository not granted"


def routes(github: GitHub) -> flask.Blueprint:
    blueprint = flask.Blueprint("transport", __name__, url_prefix="/<owner>/<name>")

    def find(owner: str, name: str) -> Repository:
        return github.find(f"{owner}/{name.removesuffix('.git')}") or abort(404)

    @blueprint.get("/info/refs")
    def advertise(owner: str, name: str) -> ResponseReturnValue:
        if request.args.get("service") != "git-upload-pack":
            abort(403, _READ_ONLY)
        refs = b"".join(_upload_pack(find(owner, name), b"", "--advertise-refs"))
        return flask.Response(
            b"001e# service=git-upload-pack\n0000" + refs,
            content_type="application/x-git-upload-pack-advertisement",
        )

    @blueprint.post("/git-upload-pack")
    def fetch(owner: str, name: str) -> ResponseReturnValue:
        sent = request.get_data()
        if request.content_encoding == "gzip":
            sent = gzip.decompress(sent)
        pack = _upload_pack(find(owner, name), sent)
        return flask.Response(pack, content_type="application/x-git-upload-pack-result")

    @blueprint.post("/info/lfs/objects/batch")
    def lfs_batch(owner: str, name: str) -> ResponseReturnValue:
        repository, batch = find(owner, name), request.get_json(force=True)
        if batch["operation"] != "download":
            abort(403, _READ_ONLY)
        header = {key: value for key, value in request.headers if key == "Authorization"}

        def answer(oid: str) -> Json:
            if oid not in repository.lfs_objects:
                return {"error": {"code": 404, "message": "Object does not exist on the server"}}
            link = {"href": f"{repository.clone_url}/info/lfs/objects/{oid}", "header": header}
            return {"authenticated": True, "actions": {"download": link}}

        objects = [wanted | answer(wanted["oid"]) for wanted in batch["objects"]]
        return {"objects": objects}, {"Content-Type": "application/vnd.git-lfs+json"}

    @blueprint.get("/info/lfs/objects/<oid>")
    def lfs_object(owner: str, name: str, oid: str) -> ResponseReturnValue:
        path = find(owner, name).lfs_objects.get(oid) or abort(404)
        return flask.send_file(path, "application/octet-stream")

    return blueprint


def _upload_pack(repository: Repository, sent: bytes, *options: str) -> Iterator[bytes]:
    environment = git_environment() | {"GIT_PROTOCOL": request.headers.get("Git-Protocol", "")}

    def stream() -> Iterator[bytes]:
        with subprocess.Popen(
            ["git", "upload-pack", "--stateless-rpc", *options, repository.bare.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        ) as process:
            assert process.stdin and process.stdout
            process.stdin.write(sent)
            process.stdin.close()
            while chunk := process.stdout.read(1 << 16):
                yield chunk

    return stream()
