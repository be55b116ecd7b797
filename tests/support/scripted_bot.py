"""The bot's side of the runner protocol, with answers that a test chooses."""

import contextlib
import threading
from collections import defaultdict

from werkzeug import Request, Response
from werkzeug.serving import make_server

from tests.support.processes import eventually
from trt_ci.protocol.messages import CheckIn, CheckInReply, HeartbeatReply, Upload
from trt_ci.protocol.version import HEADER, PROTOCOL

TOKEN = "runner-token-7d1e"


class ScriptedBot:
    def __init__(self):
        self.jobs = {}
        """Assignments by job id. Each can be claimed once."""
        self.failures = defaultdict(list)
        """By verb: the statuses with which to answer its next requests."""
        self.cancel = False
        self.revoked = False
        self.calls = []
        self.check_ins = []
        self.uploads = {}
        self.url = None
        self.protocol = PROTOCOL
        """0 for a bot that sends no number."""

    def result_of(self, job_id):
        return eventually(lambda: self.uploads.get(job_id))

    def answer(self, request):
        assert request.headers[HEADER] == str(PROTOCOL)
        response = self._answer(request)
        if self.protocol:
            response.headers[HEADER] = str(self.protocol)
        return response

    def _answer(self, request):
        _, job_id, verb = request.path.rsplit("/", 2)
        body = request.get_data()
        if verb != "check-in":
            self.calls.append((job_id, verb))
        if self.revoked or request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return Response(status=401)
        if self.failures[verb]:
            return Response('{"error": "scripted"}', status=self.failures[verb].pop(0))
        if verb == "check-in":
            self.check_ins.append(CheckIn.model_validate_json(body))
            return Response(CheckInReply(seconds=0.1).model_dump_json())
        if verb == "heartbeat":
            return Response(HeartbeatReply(cancel=self.cancel).model_dump_json())
        if verb == "result":
            self.uploads[job_id] = Upload.model_validate_json(body)
            return Response(status=204)
        job = self.jobs.pop(job_id, None)
        return Response(job.model_dump_json()) if job else Response(status=409)


@contextlib.contextmanager
def scripted_bot():
    bot = ScriptedBot()
    server = make_server("127.0.0.1", 0, Request.application(bot.answer), threaded=True)
    bot.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield bot
    finally:
        server.shutdown()
