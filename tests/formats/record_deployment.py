"""`python -m tests.formats.record_deployment CHECKOUT FOLDER`: store a release's whole deployment.

The release in CHECKOUT is bootstrapped, run, labelled, pinned and killed. FOLDER then gets:

    topics.msgpack.xz   every topic's records, and the groups' committed offsets
    data/               the learner's data_dir, as the kill left it
    inputs.json         what is sent and asked about afterwards
    expected.json       what the release itself shows when it goes on from a restored copy

`test_upgrade.py` goes on from there by the same steps, with the present code.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from prometheus_client.parser import text_string_to_metric_families

from tests.formats import stored_topics
from tests.pipeline import PUBLIC, Pipeline, eventually

TOPICS_FILE = "topics.msgpack.xz"
START = datetime(2025, 1, 1, tzinfo=UTC)
HISTORY_DAYS = 16
LIVE_DAYS = 3  # Well within `label_wait`, so the waiting label is kept whatever today's date is.


class SampleDeployment(Pipeline):
    """Named after its sample. The learner's data_dir holds its offsets by the topics' names, so
    under any other name it would read Kafka from the start, as an upgraded learner does not."""

    def __init__(self, brokers, directory, sample, checkout=None):
        super().__init__(brokers, directory, alerts_per_day=8, shards=None)
        self.sample = sample
        self.checkout = checkout
        self.name = f"upgrade-{sample.parent.name}"
        self.settings["name"] = self.name
        for kind in PUBLIC:
            self.settings[f"{kind.replace('-', '_')}_topic"] = self.topic(kind)

    def environment(self, **settings):
        environment = super().environment(**settings)
        if self.checkout:
            paths = [str(self.checkout), environment.get("PYTHONPATH", "")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
            environment["PYTHONSAFEPATH"] = "1"  # Or the working directory's code would run.
        return environment

    def restore(self):
        stored_topics.restore(self, self.sample / TOPICS_FILE)
        shutil.copytree(self.sample / "data", self.settings["data_dir"])
        self.inputs = json.loads((self.sample / "inputs.json").read_text())
        self.sent = list(self.inputs["sent"])

    def start_scorer(self):
        self.scorer = self.start("scorer").ready()

    def start_learner(self, **settings):
        self.learner = self.start("learner", **settings).ready()

    def score(self, transactions, key="client_id"):
        """Send new transactions, and wait for their scores."""
        self.produce("transactions", transactions, key)
        self.sent += ids_of(transactions)
        scores = self.scores()
        return {name: scores[name] for name in ids_of(transactions)}

    def scores(self):
        """By id, once all that was sent has been scored."""
        return {score["transaction_id"]: score for score in self.read("scores", len(self.sent))}

    def client(self, client_id):
        status, body = self.scorer.get(f"/clients/{client_id}")
        assert status == 200, f"{client_id}: {status} {body}"
        return json.loads(body)

    def clients(self):
        return {client_id: self.client(client_id) for client_id in self.inputs["clients"]}

    def models(self):
        return self.command("model", "list").stdout.splitlines()

    def explain(self, transaction_id, **settings):
        return json.loads(self.command("explain", "--json", transaction_id, **settings).stdout)

    def explanations(self, **settings):
        return {name: self.explain(name, **settings) for name in self.inputs["explained"].values()}

    def gauges(self):
        """The learner's, each named with its labels, as in `missing_ratio device_id`."""
        found = {}
        for family in text_string_to_metric_families(self.learner.get("/metrics")[1]):
            name = family.name.removeprefix("fraud_stream_")
            if family.type != "gauge" or name in ("ready", "lag_records"):
                continue
            for sample in family.samples:
                labels = dict(sample.labels)
                if labels.pop("stage", None) == "learner":
                    found[" ".join([name, *labels.values()])] = sample.value
        return found

    def wait_until_read(self, stage, *kinds):
        """Until the stage has committed the end of these topics."""
        for kind in kinds:
            ends = Counter({r.partition(): r.offset() + 1 for r in self.stream(kind)})
            eventually(
                lambda kind=kind, ends=ends: self._committed(stage, kind) >= ends,
                what=lambda kind=kind: f"the {stage} to read {kind}\n{self._logs()}",
            )

    def wait_for_scorer(self):
        self.wait_until_read("intake", "transactions", "risk", "models")
        self.wait_until_read("scorer", "log")

    def wait_for_learner(self):
        """Until it has read and measured all that was sent, and the scorer has heard from it."""
        self.wait_for_scorer()
        self.wait_until_read("learner", "features", "labels")
        archived = self.inputs["bootstrapped"] + len(self.sent)
        eventually(
            lambda: self.learner.metric("archived_transactions") == archived,
            what=lambda: f"{archived} archived transactions in {self.gauges()}\n{self._logs()}",
        )
        self.wait_for_scorer()

    def _committed(self, stage, kind):
        commits = stored_topics.commits_of(self, stage)
        return Counter({c.partition: c.offset for c in commits if c.kind == kind})

    def _logs(self):
        return "".join(worker.log.read_text() for worker in self.workers)


def go_on_scoring(deployment):
    """The scorer starts alone, since scores would otherwise depend on when the learner's risk came.
    Each batch goes to one partition, since the daily cap on alerts depends on the order."""
    inputs = deployment.inputs
    deployment.start_scorer()
    scores = deployment.scores()
    shown = {
        "unread_scores": {name: scores[name] for name in inputs["unread"]},
        "clients": deployment.clients(),
        "models": deployment.models(),
    }
    deployment.produce("transactions", inputs["repeats"], key="client_id")
    shown["further_scores"] = deployment.score(inputs["further"], key="currency")
    deployment.wait_for_scorer()
    shown["duplicates"] = deployment.scorer.metric("duplicates_total")
    assert deployment.scorer.stop() == 0
    deployment.start_scorer()
    shown["scores_after_restart"] = deployment.score(inputs["after_restart"], key="currency")
    return shown


def go_on_learning(deployment):
    deployment.wait_for_scorer()
    deployment.start_learner()
    deployment.wait_for_learner()
    newest = deployment.inputs["explained"]["charged back after the kill"]

    def has_saved_what_it_read():
        done = deployment.command("explain", "--json", newest, check=False)
        return done.returncode == 0 and json.loads(done.stdout)["labels"]

    eventually(has_saved_what_it_read)
    return {
        "explanations": deployment.explanations(),
        "gauges": deployment.gauges(),
        "clients": deployment.clients(),
    }


def ids_of(transactions):
    return [transaction["transaction_id"] for transaction in transactions]


def simulated_traffic():
    """A history, and the live transactions after it. `fraud` is the truth, reported or not."""
    # Imported here, so that the test of the upgrade depends on none of the package's names.
    from stream.offline.simulator import FraudMix, Scenario, simulate

    scenario = Scenario(
        clients=50,
        merchants=20,
        daily_rate=1.5,
        start=START,
        fraud_mix=FraudMix(0.04, 0.02, 0.02, 0.01),
        label_delay_days=(0.1, 1.5),
    )
    frame = simulate(scenario, HISTORY_DAYS + LIVE_DAYS)
    # Both attributes tell something of fraud, so that the models come to depend on them.
    random = np.random.default_rng(0)
    suspect = random.random(frame.height) < np.where(frame["fraud"], 0.7, 0.1)
    unchecked = random.random(frame.height) < np.where(frame["fraud"], 0.7, 0.1)
    frame = frame.with_columns(
        currency=pl.lit("CHF"),
        session_seconds=random.integers(1, np.where(suspect, 20, 600)),
        verification=np.where(unchecked, "none", random.choice(["pin", "code"], frame.height)),
    )
    is_history = pl.col("timestamp") < START + timedelta(HISTORY_DAYS)
    return frame.filter(is_history), frame.filter(~is_history)


def messages_of(frame):
    frame = frame.with_columns(
        pl.col("timestamp").dt.to_string("iso:strict"),
        attributes=pl.struct("session_seconds", "verification"),
    )
    return frame.drop("session_seconds", "verification", "fraud", "label_timestamp").to_dicts()


def label(transaction, outcome, dated_as):
    return {
        "transaction_id": transaction["transaction_id"],
        "outcome": outcome,
        "timestamp": dated_as["timestamp"],
    }


def run_and_kill(deployment):
    """Returns the inputs for going on."""
    history, live = simulated_traffic()
    reported = (pl.col("label_timestamp") < history["timestamp"].max()).fill_null(False)
    history_file = deployment.directory / "history.parquet"
    history.with_columns(
        fraud=reported, label_timestamp=pl.when(reported).then("label_timestamp")
    ).write_parquet(history_file)
    deployment.command("bootstrap", history_file, attributes="session_seconds,verification")
    assert sum("promoted:" in line for line in deployment.models()) >= 2, deployment.models()

    old_frauds = messages_of(history.filter(reported))
    old_others = messages_of(history.filter(~pl.col("fraud")))
    messages = messages_of(live)
    cuts = [int(share * len(messages)) for share in (0.2, 0.35, 0.5, 0.57, 0.7, 0.82, 0.94)]
    batches = [messages[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    first, pinned, to_replay, unlearned, unread, further, after_restart, last = batches
    awaited = last.pop(0)
    explained = {
        "bootstrapped": old_others[300],
        "bootstrapped fraud": old_frauds[-1],
        "bootstrapped, then charged back": old_others[-20],
        "charged back, then reversed": first[3],
        "blocked": first[9],
        "charged back after the snapshot": pinned[5],
        "charged back after the kill": unlearned[2],
    }
    deployment.inputs = {"bootstrapped": history.height}
    deployment.sent = []

    deployment.start_scorer()
    deployment.start_learner()
    deployment.score(first)
    labels = [
        label(explained["bootstrapped, then charged back"], "fraud", first[-1]),
        label(explained["charged back, then reversed"], "fraud", first[-1]),
        label(explained["blocked"], "blocked", first[-1]),
        label(first[15], "fraud", first[-1]),
        label(awaited, "fraud", awaited),
    ]
    deployment.produce("labels", labels)
    deployment.wait_for_learner()
    deployment.command("model", "pin", "previous")
    deployment.wait_for_scorer()
    deployment.score(pinned)
    reversal = label(explained["charged back, then reversed"], "genuine", pinned[-1])
    deployment.produce("labels", [reversal])
    deployment.wait_for_learner()

    assert deployment.scorer.stop() == 0  # This writes the snapshots.
    deployment.start_scorer()
    deployment.score(to_replay)
    chargeback = label(explained["charged back after the snapshot"], "fraud", to_replay[-1])
    deployment.produce("labels", [chargeback])
    deployment.wait_for_learner()
    deployment.learner.kill()
    deployment.score(unlearned)
    deployment.wait_for_scorer()
    deployment.scorer.kill()
    deployment.produce("transactions", unread, key="currency")
    chargeback = label(explained["charged back after the kill"], "fraud", unread[0])
    deployment.produce("labels", [chargeback])

    # A client whom no label names, for a chargeback under the later release.
    labelled = {t["client_id"] for t in (*old_frauds, *explained.values(), first[15], awaited)}
    disputed = next(t for t in reversed(old_others) if t["client_id"] not in labelled)
    seen = [*old_others, *old_frauds, *first, *pinned, *to_replay, *unlearned, *unread]
    return deployment.inputs | {
        "clients": sorted({transaction["client_id"] for transaction in seen}),
        "explained": {story: t["transaction_id"] for story, t in explained.items()},
        "sent": deployment.sent + ids_of(unread),
        "unread": ids_of(unread),
        "repeats": [old_others[-1], first[0], to_replay[0]],
        "further": further,
        "after_restart": after_restart,
        "awaited": awaited,
        "disputed": disputed,
        "last": last,
    }


def check_every_shard_has_log_to_replay(stored):
    for commit in stored.commits["scorer"]:
        keys = [json.loads(record.key) for record in stored.topics["snapshots"].records]
        newest = max(offset for shard, offset, *_ in keys if shard == commit.partition)
        assert 1 < newest < commit.offset, f"shard {commit.partition} has nothing to replay"


def check_runs_the_checkout(deployment):
    command = [sys.executable, "-c", "import stream; print(stream.__file__)"]
    found = subprocess.check_output(command, env=deployment.environment(), text=True)
    assert Path(found.strip()).is_relative_to(deployment.checkout), f"it would run {found}"


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


def record(checkout, sample, scratch):
    from stream.local.broker import Broker, free_port

    sample.mkdir(parents=True)
    with (
        Broker(scratch / "first-kafka", free_port()) as broker,
        SampleDeployment(broker.address, scratch / "first", sample, checkout) as deployment,
    ):
        check_runs_the_checkout(deployment)
        write_json(sample / "inputs.json", run_and_kill(deployment))
        stored_topics.save(deployment, sample / TOPICS_FILE)
        shutil.copytree(deployment.settings["data_dir"], sample / "data")
    check_every_shard_has_log_to_replay(stored_topics.load(sample / TOPICS_FILE))
    with (
        Broker(scratch / "second-kafka", free_port()) as broker,
        SampleDeployment(broker.address, scratch / "second", sample, checkout) as deployment,
    ):
        deployment.restore()
        expected = {"scoring": go_on_scoring(deployment), "learning": go_on_learning(deployment)}
        write_json(sample / "expected.json", expected)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), Path(scratch))
