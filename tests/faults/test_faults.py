"""A short trial, and proof that its audit notices each way of breaking the promise."""

import copy
import json

import numpy as np
import pytest

from stream.records.envelope import pack, unpack
from stream.records.scored import FeatureRecord
from tests.faults.trial import trial
from tests.pipeline import eventually


@pytest.fixture(scope="module")
def struck(tmp_path_factory):
    with trial(tmp_path_factory.mktemp("faults"), transactions=40_000, seed=2) as made:
        made.run(faults=6, seed=2)
        yield made


def test_the_promise_holds_through_faults_of_scorer_learner_and_broker(struck):
    audit = struck.audit().everything()
    assert audit.problems == {}
    assert {name.split()[0] for name in struck.struck} == {"scorer", "learner", "broker"}
    assert audit.figures["scores"] == 40_000
    assert audit.figures["alerts"] and audit.figures["models promoted"]


def test_the_audit_notices_what_is_missing(struck):
    """It is told of a transaction, a fraud and a bad record that were never sent."""
    audit = struck.audit()
    audit.load = load = copy.copy(struck.load)
    load.count, load.bad_records = load.count + 1, load.bad_records | {("labels", b"unsent")}
    load.client, load.fraud = np.append(load.client, 0), np.append(load.fraud, True)
    load.time = np.append(load.time, load.time[-1] + 1)
    assert audit.everything().problems == {
        "transactions with no score": 1,
        "transactions with no features": 1,
        "bad records with no dead letter": 1,
        "clients with a wrong count": 1,
        "clients with a wrong last fraud": 1,
        "archived transactions too many or too few": 1,
        "confirmed frauds too many or too few": 1,
    }


def test_the_audit_notices_what_was_forged(struck):
    pipeline, audit = struck.pipeline, struck.audit()
    for kind in ("scores", "alerts"):
        message = json.loads(pipeline.records(kind)[0].value())
        pipeline.produce(kind, [message | {"fraud_probability": 0.5}], key="client_id")
    scored = unpack(pipeline.records("features")[0].value(), FeatureRecord)
    scored.sequence += 40_000  # Its first rows, by the prior, as if they were scored again last.
    pipeline.produce("features", [pack(scored)])
    pipeline.produce("transactions", [b"uncalled for"])
    eventually(lambda: any(d["size"] == 12 for d in pipeline.read("dead-letters")))
    with pipeline.workers[0].log.open("a") as log:
        log.write("Traceback (most recent call last):\n")
    assert audit.everything().problems.keys() >= {
        "repeated scores that differ",
        "repeated alerts that differ",
        "transactions that moved state twice",
        "gaps or overlaps in a shard's rows",
        "older models that replaced newer",
        "dead letters uncalled for",
        "logs with a traceback",
    }
