import pytest

from tests.driver import Driver, transaction

HISTORY = [transaction(n, n // 2, "ab"[n % 2], merchant_id="ab"[n % 2]) for n in range(40)]


@pytest.fixture
def make(tmp_path):
    made = []

    def driver(history=HISTORY, **settings):
        made.append(Driver(tmp_path / str(len(made)), **settings))
        if history:
            made[-1].score(*history)
        return made[-1]

    yield driver
    for each in made:
        each.learner.close()
