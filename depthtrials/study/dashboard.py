"""Optuna Dashboard on one study. It has no login, so by default it changes nothing."""

import json
import re
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import optuna_dashboard
from optuna.artifacts import FileSystemArtifactStore

from depthtrials.common.errors import InputError
from depthtrials.study.storage import Storage
from depthtrials.study.trials import Trials


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_: object) -> None:
        """The page polls, so a line per request would bury any error."""


def dashboard_server(storage: Storage, host: str, port: int, writable: bool) -> WSGIServer:
    trials = Trials(storage, storage.study().label)
    dashboard = optuna_dashboard.wsgi(trials, FileSystemArtifactStore(storage.folder.pictures))

    def guarded(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        # A web page can point a name of its own at 127.0.0.1, and so read a local server.
        asked = urlsplit(f"//{request.get('HTTP_HOST')}").hostname or ""
        if asked not in ("localhost", host.lower()) and not re.fullmatch(r"[\d.]+|.*:.*", asked):
            reason = "Open this dashboard as localhost, or by its address."
        elif not writable and request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            reason = "This dashboard is read-only. Start it with --writable to change anything."
        else:
            return dashboard(request, respond)
        respond("403 Forbidden", [("Content-Type", "application/json")])
        return [json.dumps({"reason": reason}).encode()]

    try:
        return make_server(host, port, guarded, _Server, _Quiet)
    except OSError as error:
        raise InputError(
            f"{host}:{port} cannot be used ({error.strerror}). Choose another --port or --host."
        ) from None
