"""The least that a webhook receiver can do: check the HMAC and make one durable insert."""

import hmac
import os
import sqlite3
import threading
from pathlib import Path

from flask import Flask, request


def create_app() -> Flask:
    app = Flask(__name__)
    secret = os.environ["TRTBOT_WEBHOOK_SECRET"].encode()
    file = Path(os.environ["TRTBOT_DATA_DIR"], "trtbot.db")
    database = sqlite3.connect(file, check_same_thread=False, isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")
    database.execute("CREATE TABLE deliveries (guid TEXT PRIMARY KEY, body BLOB)")
    # Threads queue faster on a lock than in SQLite's own waiting, which sleeps.
    lock = threading.Lock()

    @app.post("/webhook")
    def receive() -> tuple[str, int]:
        body = request.get_data()
        expected = "sha256=" + hmac.digest(secret, body, "sha256").hex()
        if not hmac.compare_digest(expected, request.headers["X-Hub-Signature-256"]):
            return "", 401
        row = request.headers["X-GitHub-Delivery"], body
        with lock:
            database.execute("INSERT OR IGNORE INTO deliveries VALUES (?, ?)", row)
        return "", 202

    return app
