"""The fake GitHub, with every request also checked against GitHub's own schemas."""

import contextlib
import functools
import re

from githubkit_schemas.latest import models
from pydantic import ValidationError

from tests.fake_github.strict import GitHub

# A body must satisfy one of the models named for its route.
SCHEMAS = {
    r"POST /app/installations/\d+/access_tokens": [
        "AppInstallationsInstallationIdAccessTokensPostBody"
    ],
    r"POST .*/check-runs": [
        "ReposOwnerRepoCheckRunsPostBodyOneof0",
        "ReposOwnerRepoCheckRunsPostBodyOneof1",
    ],
    r"PATCH .*/check-runs/\d+": [
        "ReposOwnerRepoCheckRunsCheckRunIdPatchBodyAnyof0",
        "ReposOwnerRepoCheckRunsCheckRunIdPatchBodyAnyof1",
    ],
    r"POST .*/issues/\d+/comments": ["ReposOwnerRepoIssuesIssueNumberCommentsPostBody"],
    r"PATCH .*/issues/comments/\d+": ["ReposOwnerRepoIssuesCommentsCommentIdPatchBody"],
    r"POST .*/issues/comments/\d+/reactions": [
        "ReposOwnerRepoIssuesCommentsCommentIdReactionsPostBody"
    ],
    r"POST .*/pulls/\d+/reviews": ["ReposOwnerRepoPullsPullNumberReviewsPostBody"],
}


def schema_violation(call):
    """Why GitHub's OpenAPI description forbids this call's body, or None."""
    if not call.body:
        return None
    line = f"{call.method} {call.path}"
    violation = "no schema is known for this route's body"
    for name in next((names for route, names in SCHEMAS.items() if re.fullmatch(route, line)), []):
        try:
            getattr(models, name).model_validate(call.body)
        except ValidationError as error:
            violation = str(error)
        else:
            return None
    return violation


def _inspect(call, *, complaints, expect_rejections):
    if call.injected:
        return
    malformed = call.status in (400, 422) or "no such route" in (call.error or "")
    if call.status == 500 or (malformed and not expect_rejections):
        complaints.append(f"{call.method} {call.path}: {call.status} {call.error}")
    elif not malformed and (violation := schema_violation(call)):
        complaints.append(f"{call.method} {call.path}: {violation}")


@contextlib.contextmanager
def strict_github(folder, *, enterprise=False, expect_rejections=False):
    """A running fake GitHub. On leaving, fails if any request was malformed.

    ``expect_rejections`` is for tests that provoke a 422. A request that the fake GitHub accepted
    and the schemas forbid fails even then.
    """
    complaints = []
    with GitHub(folder, enterprise=enterprise) as github:
        github.on_call = functools.partial(
            _inspect, complaints=complaints, expect_rejections=expect_rejections
        )
        yield github
    assert not complaints, "GitHub would reject:\n" + "\n".join(complaints)


def deliver_to(github, client, path="/webhook"):
    """Hands deliveries to a Flask test client."""
    github.webhooks.receiver = lambda headers, body: (
        client.post(path, data=body, headers=headers).status_code
    )
