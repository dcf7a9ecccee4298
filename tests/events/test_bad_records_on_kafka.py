import base64
import json
import time

UNCLOSED_BRACKETS = b'{"x":' + b"[" * 995


def payment(number, **fields):
    required = {"transaction_id": f"t-{number}", "client_id": "c", "timestamp": time.time()}
    return json.dumps({**required, "amount": 50, **fields}).encode()


def test_a_record_that_breaks_the_parser_stops_no_stage(pipeline):
    worker = pipeline.start(shards=1).ready(300)
    cut_name = payment(2, name="Zoë \ud83d")
    pipeline.produce("transactions", [payment(1), UNCLOSED_BRACKETS, cut_name])
    pipeline.produce("labels", [UNCLOSED_BRACKETS, {"transaction_id": "t-1", "outcome": "maybe"}])

    letters = pipeline.read("dead-letters", 3, seconds=180)
    assert sorted((letter["topic"], letter["cause"]) for letter in letters) == [
        (pipeline.topic("labels"), "invalid_field"),
        (pipeline.topic("labels"), "too_large"),
        (pipeline.topic("transactions"), "too_large"),
    ]
    originals = [base64.b64decode(letter["original"]) for letter in letters]
    assert originals.count(UNCLOSED_BRACKETS) == 2

    pipeline.produce("transactions", [payment(3)])
    scores = pipeline.read("scores", 3, seconds=180)
    assert sorted(score["transaction_id"] for score in scores) == ["t-1", "t-2", "t-3"]
    worker.ready()
