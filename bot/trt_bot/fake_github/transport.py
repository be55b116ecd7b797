"""Git's smart HTTP protocol and the Git LFS batch API, both for reading only."""

import gzip
import subprocess
from collections.abc import Iterator

import flask
from flask import request
from flask.typing import ResponseReturnValue

from trt_bot.fake_github.bare import git_environment
from trt_bot.fake_github.records import Json, Rejected
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.rest.routing import reaches, site

blueprint = flask.Blueprint("transport", __name__, url_prefix="/<owner>/<name>")


@blueprint.errorhandler(Rejected)
def _rejection(error: Rejected) -> ResponseReturnValue:
    # git sends its credentials only after this challenge.
    challenge = {"WWW-Authenticate": 'Basic realm="GitHub"'} if error.status == 401 else {}
    return {"message": str(error)}, error.status, challenge


def _readable(owner: str, name: str) -> Repository:
    repository = site().find(f"{owner}/{name.removesuffix('.git')}")
    public = repository is not None and not repository.private
    credentials = request.authorization
    if credentials is None:
        if repository and public:
            return repository
        raise Rejected(401, "Authentication required")
    if credentials.type != "basic" or credentials.username != "x-access-token":
        raise Rejected(401, "Invalid username or token")
    token = site().app.token(credentials.password or "")
    if repository is None or not (public or reaches(token, repository)):
        raise Rejected(404, "Repository not found")
    if not (public or token.may("contents", "read")):
        raise Rejected(403, "The token may not read this repository's contents")
    return repository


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


@blueprint.get("/info/refs")
def advertise(owner: str, name: str) -> ResponseReturnValue:
    repository = _readable(owner, name)
    if request.args.get("service") != "git-upload-pack":
        raise Rejected(403, "Write access to repository not granted")
    refs = b"".join(_upload_pack(repository, b"", "--advertise-refs"))
    return flask.Response(
        b"001e# service=git-upload-pack\n0000" + refs,
        content_type="application/x-git-upload-pack-advertisement",
    )


@blueprint.post("/git-upload-pack")
def fetch(owner: str, name: str) -> ResponseReturnValue:
    repository = _readable(owner, name)
    sent = request.get_data()
    if request.content_encoding == "gzip":
        sent = gzip.decompress(sent)
    return flask.Response(
        _upload_pack(repository, sent), content_type="application/x-git-upload-pack-result"
    )


@blueprint.post("/info/lfs/objects/batch")
def lfs_batch(owner: str, name: str) -> ResponseReturnValue:
    repository = _readable(owner, name)
    batch = request.get_json(force=True)
    if batch["operation"] != "download":
        raise Rejected(403, "Write access to repository not granted")
    header = {key: value for key, value in request.headers if key == "Authorization"}

    def answer(oid: str) -> Json:
        if oid not in repository.lfs_objects:
            return {"error": {"code": 404, "message": "Object does not exist on the server"}}
        href = f"{repository.clone_url}/info/lfs/objects/{oid}"
        return {"authenticated": True, "actions": {"download": {"href": href, "header": header}}}

    objects = [wanted | answer(wanted["oid"]) for wanted in batch["objects"]]
    return {"objects": objects}, {"Content-Type": "application/vnd.git-lfs+json"}


@blueprint.get("/info/lfs/objects/<oid>")
def lfs_object(owner: str, name: str, oid: str) -> ResponseReturnValue:
    path = _readable(owner, name).lfs_objects.get(oid)
    if path is None:
        raise Rejected(404)
    return flask.send_file(path, "application/octet-stream")
