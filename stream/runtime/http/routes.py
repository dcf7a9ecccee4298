"""A worker's HTTP routes."""

import errno
import hmac
import ipaddress
from collections.abc import Sequence
from pathlib import Path

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families

from stream.errors import InputError
from stream.events.values import Refusal, read_id
from stream.features.catalogue import catalogue_of
from stream.records.text import keys_of
from stream.records.transactions import shard_of
from stream.runtime import metrics
from stream.runtime.child_learner import ChildLearner
from stream.runtime.kafka.connection import read_secret
from stream.runtime.stages.scorer import ScorerStage
from stream.runtime.stages.stage import Stage
from stream.scoring.client_view import view_client
from stream.settings import Settings


class Routes:
    """`stages` is empty until the worker has started them. The metrics of a child `learner` are
    served with ours, and no failure of it fails a probe."""

    def __init__(
        self, settings: Settings, stages: Sequence[Stage], learner: ChildLearner | None
    ) -> None:
        self._settings = settings
        self._stages = stages
        self._learner = learner
        self._token = settings.http_token_file and read_secret(settings.http_token_file)

    async def serve(self, socket: Path | None) -> None:
        """On `socket` if there is one, and otherwise on the HTTP port."""
        app = web.Application()
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._health)
        app.router.add_get("/readyz", self._readiness)
        app.router.add_get("/clients/{id:.+}", self._client)
        self._runner = web.AppRunner(app, access_log=None)  # A path can hold an id.
        await self._runner.setup()
        if socket:
            await web.UnixSite(self._runner, socket).start()
            return
        host, port = self._settings.http_host, self._settings.http_port
        try:
            await web.TCPSite(self._runner, host, port).start()
        except OSError as error:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise InputError(f"cannot listen on {host}:{port}: {cause}; set --http-port") from None

    async def _metrics(self, _: web.Request) -> web.Response:
        learner_text = await self._learner.get("/metrics") if self._learner else None
        for stage in self._stages:
            _update_metrics(stage)
        families = {f.name: f for f in (*metrics.REGISTRY.collect(), *PROCESS_COLLECTOR.collect())}
        for family in text_string_to_metric_families(learner_text or ""):
            if family.name.startswith(metrics.PREFIX) and family.name in families:
                families[family.name].samples += family.samples
        ready = families[f"{metrics.PREFIX}ready"]
        if self._learner and not any(s.labels["stage"] == "learner" for s in ready.samples):
            ready.add_sample(ready.name, {"stage": "learner"}, 0)
        body = generate_latest(_Collected(list(families.values())))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _health(self, _: web.Request) -> web.Response:
        return _probe_response("stalled", [s.name for s in self._stages if not s.healthy])

    async def _readiness(self, _: web.Request) -> web.Response:
        unready = [s.name for s in self._stages if not s.ready] if self._stages else ["all"]
        if self._learner and await self._learner.is_starting():
            unready.append("learner")
        return _probe_response("not ready", unready)

    async def _client(self, request: web.Request) -> web.Response:
        if self._token:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
                return _error(401, "send the token as `Authorization: Bearer TOKEN`")
        # The Host header is checked too, since a web page can point its own name at loopback.
        elif not (_is_loopback(self._settings.http_host) and _is_loopback(request.url.host or "")):
            return _error(403, "off loopback, this route needs http_token_file to be set")
        try:
            client_id = read_id(request.match_info["id"])
        except Refusal as refusal:
            return _error(400, f"client id: {refusal.detail}")
        stage = next((stage for stage in self._stages if isinstance(stage, ScorerStage)), None)
        if not stage:
            return _error(421, "this worker holds no shard")
        number = int(shard_of(keys_of([client_id]), stage.settings.shard_count)[0])
        if number not in stage.shards:
            return _error(421, f"this client is in shard {number}, which this worker does not hold")
        view = view_client(stage.shards[number].scorer, client_id, self._settings)
        if not view:
            return _error(404, "no such client has been seen")
        return web.Response(body=msgspec.json.encode(view), content_type="application/json")


def _update_metrics(stage: Stage) -> None:
    metrics.READY.labels(stage.name).set(stage.ready)
    for topic, lag in stage.lags().items():
        metrics.LAG.labels(stage.name, topic).set(lag)
    if isinstance(stage, ScorerStage):
        # Start each at zero, since rate() misses the count that a series begins with.
        for reason in catalogue_of(stage.deployment.schema).names:
            metrics.ALERTS.labels(stage.name, reason)


class _Collected(list[Metric]):
    def collect(self) -> list[Metric]:
        return self


def _probe_response(problem: str, failing_stages: list[str]) -> web.Response:
    if failing_stages:
        return web.Response(status=503, text=f"{problem}: {', '.join(failing_stages)}\n")
    return web.Response(text="ok\n")


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
