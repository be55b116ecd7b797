"""The pages that register an App from a manifest, and install it."""

import json
import secrets
from urllib.parse import urlencode

import flask
from flask.typing import ResponseReturnValue

from tests.fake_github.strict.bodies import Manifest, parse
from tests.fake_github.strict.faults import Rejected

blueprint = flask.Blueprint("manifest", __name__)

_CONFIRM = """<!doctype html><link rel="icon" href="data:,"><title>Create GitHub App</title>
<h1>{{ name }}</h1><a href="{{ back }}">Create GitHub App</a>"""
_INSTALL = """<!doctype html><link rel="icon" href="data:,"><title>Install {{ app.slug }}</title>
{% if installed %}<p>{{ app.slug }} is installed on {{ app.owner }}.</p>
{% else %}<form method="post"><button>Install on {{ app.owner }}</button></form>{% endif %}"""
_NEEDS = {
    "check_run": "checks",
    "check_suite": "checks",
    "issue_comment": "issues",
    "merge_group": "merge_queues",
    "pull_request": "pull_requests",
    "push": "contents",
}


@blueprint.post("/settings/apps/new")
@blueprint.post("/organizations/<organization>/settings/apps/new")
def register(organization: str = "maintainer") -> ResponseReturnValue:
    try:
        submitted = json.loads(flask.request.form.get("manifest", ""))
    except ValueError:
        raise Rejected(422, "The manifest is not JSON") from None
    manifest = parse(Manifest, submitted)
    for event in manifest.default_events:
        if _NEEDS.get(event) not in manifest.default_permissions:
            raise Rejected(422, f"Default events are not supported by permissions: {event}")
    code = secrets.token_hex(20)
    flask.current_app.extensions["github"].manifests[code] = manifest.model_dump() | {
        "owner": organization
    }
    state = flask.request.values.get("state")
    query = urlencode({"code": code} | ({"state": state} if state else {}))
    back = f"{manifest.redirect_url}?{query}"
    if "text/html" not in flask.request.headers.get("Accept", ""):
        return flask.redirect(back)  # For a program, the button is already pressed.
    return flask.render_template_string(_CONFIRM, name=manifest.name, back=back)


@blueprint.route("/apps/<slug>/installations/new", methods=["GET", "POST"])
def install(slug: str) -> ResponseReturnValue:
    github = flask.current_app.extensions["github"]
    if slug != github.app.slug:
        raise Rejected(404)
    if flask.request.method == "POST":
        github.installations.setdefault(github.app.owner, github.next_id())
    installed = github.app.owner in github.installations
    return flask.render_template_string(_INSTALL, app=github.app, installed=installed)
