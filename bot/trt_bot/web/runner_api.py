"""The routes that runners call. ``trt_ci.protocol.messages`` describes them."""

from typing import TypeVar

from flask import Blueprint, Response, abort, jsonify, request
from pydantic import ValidationError

from trt_bot import tokens
from trt_bot.context import Bot
from trt_bot.scheduling import claims, fleet, jobs
from trt_bot.store.tables import RunnerToken
from trt_bot.web.errors import first_error, read_body
from trt_ci.protocol.messages import (
    MAX_UPLOAD_BYTES,
    CheckIn,
    CheckInReply,
    Claim,
    Heartbeat,
    HeartbeatReply,
    Upload,
)
from trt_ci.protocol.version import HEADER, PROTOCOL, protocol_in
from trt_ci.results import Record

_SMALL_BODY_BYTES = 16 * 1024
Message = TypeVar("Message", bound=Record)


def routes(bot: Bot) -> Blueprint:
    blueprint = Blueprint("runners", __name__, url_prefix="/api/v1")

    @blueprint.after_request
    def name_protocol(response: Response) -> Response:
        response.headers[HEADER] = str(PROTOCOL)
        return response

    @blueprint.post("/runners/check-in")
    def check_in() -> Response:
        token, runner = _authenticate(bot), _read(CheckIn, _SMALL_BODY_BYTES)
        fleet.heard_from(bot, token, runner, _protocol(), stopped=runner.stopping)
        return _answer(CheckInReply(seconds=bot.settings.lease_seconds / fleet.CHECK_INS_A_LEASE))

    @blueprint.post("/jobs/<job_id>/claim")
    def claim(job_id: str) -> Response:
        token, runner = _authenticate(bot), _read(Claim, _SMALL_BODY_BYTES)
        return _answer(claims.claim(bot, job_id, token, runner, _protocol()))

    @blueprint.post("/jobs/<job_id>/heartbeat")
    def heartbeat(job_id: str) -> Response:
        _authenticate(bot)
        attempt = _read(Heartbeat, _SMALL_BODY_BYTES).attempt
        return _answer(HeartbeatReply(cancel=not jobs.extend_lease(bot, job_id, attempt)))

    @blueprint.post("/jobs/<job_id>/result")
    def result(job_id: str) -> tuple[str, int]:
        _authenticate(bot)
        jobs.accept(bot, job_id, _read(Upload, MAX_UPLOAD_BYTES), _protocol())
        return "", 204

    @blueprint.errorhandler(jobs.Refused)
    def refuse(error: jobs.Refused) -> tuple[Response, int]:
        return jsonify(error=str(error)), error.status

    return blueprint


def _authenticate(bot: Bot) -> RunnerToken:
    given = request.authorization.token if request.authorization else None
    if not given or not (token := tokens.find(bot.database, given)):
        abort(401, "The runner's token is unknown or revoked. See `trtbot token`.")
    return token


def _protocol() -> int:
    return protocol_in(request.headers.get(HEADER))


def _read(message: type[Message], limit: int) -> Message:
    try:
        return message.model_validate_json(read_body(limit))
    except ValidationError as error:
        abort(422, first_error(error))


def _answer(message: Record) -> Response:
    return Response(message.model_dump_json(), mimetype="application/json")
