"""Attributes and entities added to a running deployment, by a rolling restart."""

import json

from tests.pipeline import eventually
from tests.runtime.traffic import error_line, label, payment, score


def features_of(pipeline, transaction_id):
    def explained():
        return pipeline.command("explain", transaction_id, "--json", check=False).stdout

    return json.loads(eventually(explained))["features"]


def test_the_schema_grows_while_old_and_new_workers_score_side_by_side(pipeline):
    sent = 0

    def send(count, **attributes):
        nonlocal sent
        numbers = range(sent, sent + count)
        sent += count
        score(pipeline, [payment(n, f"c-{n}", n) | {"attributes": attributes} for n in numbers])
        return sent - 1

    learner = pipeline.start("learner")
    old = pipeline.start("scorer", attributes="age").ready()
    send(1, age="N/A")
    send(20, age=30)

    new = pipeline.start("scorer", attributes="age,tier", entities="ip").ready()
    eventually(lambda: old.metric("model_info") == new.metric("model_info") == 2)
    for _ in range(5):
        send(20, age="41", tier="gold", ip="10.0.0.1")
    assert old.stop() == 0

    # The learner was never restarted, and a worker that names nothing has the whole schema.
    assert new.stop() == 0
    pipeline.start("scorer").ready()
    fraud = send(1, age="52", tier=7, ip="10.0.0.9")
    features = features_of(pipeline, fraud)
    assert (features["attributes.age"], features["attributes.tier"]) == (52, "7")
    pipeline.produce("labels", [label(fraud, "fraud", fraud)])
    eventually(lambda: features_of(pipeline, send(1, ip="10.0.0.9"))["ip_frauds"] > 0.99)
    assert features_of(pipeline, send(1, ip="10.0.0.1"))["ip_frauds"] == 0

    eventually(lambda: learner.metric("archived_transactions") == sent)
    assert len(list((pipeline.directory / "data/archive").glob("*.rows"))) == 2
    assert "reads 'age' as a number" in error_line(
        pipeline.start("scorer", attributes="age:category")
    )
