import random
from contextlib import closing

import pytest

from tests.fuzz.messages import LabelTarget, TransactionTarget
from tests.fuzz.mutations import with_odd_values


def inputs(target, seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        data = bytearray(with_odd_values(rng.choice(target.seeds), rng))
        if rng.random() < 0.2:
            data[rng.randrange(len(data))] = rng.randrange(256)
        yield bytes(data)


@pytest.mark.parametrize("seed", range(3))
def test_any_transaction_is_refused_or_gets_a_valid_score_and_alert(seed):
    target = TransactionTarget()
    for data in inputs(target, seed, 400):
        target(data)


@pytest.mark.parametrize("seed", range(3))
def test_any_label_is_refused_or_joined(seed):
    with closing(LabelTarget()) as target:
        for data in inputs(target, seed, 400):
            target(data)
