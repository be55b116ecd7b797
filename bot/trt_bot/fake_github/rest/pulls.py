"""Routes for pull requests: their files, commits, labels, reviews and comments."""

from flask.typing import ResponseReturnValue

from trt_bot.fake_github import payloads
from trt_bot.fake_github.bare import Change
from trt_bot.fake_github.faults import Lag, Lagging
from trt_bot.fake_github.pull import PullRequest
from trt_bot.fake_github.records import Comment, Rejected, Review, ReviewComment
from trt_bot.fake_github.repository import Repository
from trt_bot.fake_github.rest.bodies import DraftComment, NewReview, Reaction, Text, body
from trt_bot.fake_github.rest.routing import page, pull_numbered, repository_route, site

MAX_FILES = 3000
_STATES = {
    None: "PENDING",
    "APPROVE": "APPROVED",
    "COMMENT": "COMMENTED",
    "REQUEST_CHANGES": "CHANGES_REQUESTED",
}
_EITHER = ("issues", "pull_requests")


@repository_route("GET", "/pulls/<int:number>", "pull_requests", "contents")
def get_pull(repository: Repository, number: int) -> ResponseReturnValue:
    pull = pull_numbered(repository, number)
    if not site().lags.hides(Lag.PULL, (pull.id, len(pull.versions))):
        return payloads.pull_request(pull)
    if len(pull.versions) < 2:
        raise Lagging(404)
    return pull.versions[-2]


@repository_route("GET", "/pulls/<int:number>/files", "pull_requests")
def list_files(repository: Repository, number: int) -> ResponseReturnValue:
    pull = pull_numbered(repository, number)
    changes = repository.bare.changes(pull.base_sha, pull.head_sha)[:MAX_FILES]
    return [payloads.changed_file(change) for change in page(changes)]


def _check_anchor(draft: DraftComment, changes: dict[str, Change]) -> None:
    if draft.path not in changes:
        raise Rejected(422, f"Path could not be resolved: {draft.path}")
    hunks = [hunk for hunk in changes[draft.path].hunks(draft.side) if draft.line in hunk]
    if not hunks:
        raise Rejected(422, f"Line must be part of the diff: {draft.path}:{draft.line}")
    if (draft.start_line or draft.line) not in hunks[0]:
        raise Rejected(422, "start_line must be part of the same hunk as the line")


@repository_route("POST", "/pulls/<int:number>/reviews", "pull_requests")
def create_review(repository: Repository, number: int) -> ResponseReturnValue:
    github, pull, new = site(), pull_numbered(repository, number), body(NewReview)
    sha = new.commit_id or pull.head_sha
    if repository.bare.merge_base(pull.head_sha, sha) != sha:
        raise Rejected(422, "The commitOID is not part of the pull request")
    changes = {change.path: change for change in repository.bare.changes(pull.base_sha, sha)}
    for draft in new.comments:
        _check_anchor(draft, changes)
    review = Review(github.next_id(), github.app.login, new.body, sha, _STATES[new.event])
    for draft in new.comments:
        place = (sha, draft.path, draft.line, draft.start_line, draft.side)
        posted = ReviewComment(github.next_id(), review.id, review.author, draft.body, *place)
        pull.review_comments.append(posted)
    pull.reviews.append(review)
    return payloads.review(pull, review)


@repository_route("GET", "/pulls/<int:number>/comments", "pull_requests")
def list_review_comments(repository: Repository, number: int) -> ResponseReturnValue:
    pull = pull_numbered(repository, number)
    return [payloads.review_comment(pull, comment) for comment in page(pull.review_comments)]


@repository_route("DELETE", "/pulls/comments/<int:comment_id>", "pull_requests")
def delete_review_comment(repository: Repository, comment_id: int) -> ResponseReturnValue:
    for pull in repository.pulls:
        for comment in pull.review_comments:
            if comment.id == comment_id:
                pull.review_comments.remove(comment)
                return "", 204
    raise Rejected(404)


@repository_route("GET", "/issues/<int:number>/events", "issues", "pull_requests")
def list_issue_events(repository: Repository, number: int) -> ResponseReturnValue:
    return list(page(pull_numbered(repository, number).label_events))


@repository_route("GET", "/pulls/<int:number>/commits", "pull_requests")
def list_pull_commits(repository: Repository, number: int) -> ResponseReturnValue:
    pull = pull_numbered(repository, number)
    listed = repository.bare.git("rev-list", "--reverse", f"{pull.base_sha}..{pull.head_sha}")
    return [{"sha": sha} for sha in page(listed.decode().split())]


def _find_comment(repository: Repository, comment_id: int) -> tuple[PullRequest, Comment]:
    for pull in repository.pulls:
        for comment in pull.comments:
            if comment.id == comment_id:
                return pull, comment
    raise Rejected(404)


@repository_route("GET", "/issues/<int:number>/comments", *_EITHER)
def list_comments(repository: Repository, number: int) -> ResponseReturnValue:
    pull = pull_numbered(repository, number)
    return [payloads.comment(pull, comment) for comment in page(pull.comments)]


@repository_route("POST", "/issues/<int:number>/comments", *_EITHER)
def create_comment(repository: Repository, number: int) -> ResponseReturnValue:
    pull = pull_numbered(repository, number)
    return payloads.comment(pull, pull.comment(body(Text).body, by=site().app.login)), 201


@repository_route("PATCH", "/issues/comments/<int:comment_id>", *_EITHER)
def edit_comment(repository: Repository, comment_id: int) -> ResponseReturnValue:
    pull, comment = _find_comment(repository, comment_id)
    pull.edit_comment(comment, body(Text).body)
    return payloads.comment(pull, comment)


@repository_route("DELETE", "/issues/comments/<int:comment_id>", *_EITHER)
def delete_comment(repository: Repository, comment_id: int) -> ResponseReturnValue:
    pull, comment = _find_comment(repository, comment_id)
    pull.delete_comment(comment)
    return "", 204


@repository_route("POST", "/issues/comments/<int:comment_id>/reactions", *_EITHER)
def react(repository: Repository, comment_id: int) -> ResponseReturnValue:
    _, comment = _find_comment(repository, comment_id)
    content = body(Reaction).content
    new = content not in comment.reactions
    if new:
        comment.reactions.append(content)
    reaction = {"id": site().next_id(), "content": content, "user": payloads.user(site().app.login)}
    return reaction, 201 if new else 200
