"""One run: start everything, load it, strike it, and let it come to rest."""

import contextlib
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from stream.local.broker import Broker, free_port
from tests.brokers import three_brokers
from tests.faults.audit import Audit
from tests.faults.faults import SESSION, Brokers, Learners, Scorers
from tests.faults.load import Load
from tests.faults.supervisor import Supervisor
from tests.pipeline import Pipeline, eventually


class Trial:
    def __init__(self, supervisor, brokers, load):
        self.supervisor, self.brokers, self.load = supervisor, brokers, load
        self.pipeline, self.struck = supervisor.pipeline, Counter()

    def run(self, faults, seed, say=lambda line: None):
        for slot in [self.supervisor.add(role) for role in ("scorer", "learner")]:
            slot.ready()
        shares = {Brokers: round(0.15 * faults), Learners: round(0.35 * faults)}
        shares[Scorers] = faults - sum(shares.values())
        left = dict(shares)

        def strike(kind_of_lane):
            lane = kind_of_lane(self.supervisor, self.brokers, seed)
            try:
                for kind in lane.schedule(shares[kind_of_lane]):
                    lane.strike(kind)
                    self.struck[name := f"{lane.role} {kind.replace('_', ' ')}"] += 1
                    left[kind_of_lane] -= 1
                    say(f"{time.strftime('%X')} {self.struck.total()}/{faults} {name}")
            finally:
                left[kind_of_lane] = 0

        with ThreadPoolExecutor(4) as pool:
            sending = pool.submit(self.load.send, self.pipeline, lambda: sum(left.values()))
            for work in [*(pool.submit(strike, lane) for lane in shares), sending]:
                work.result()
        self._come_to_rest()

    def audit(self):
        workers = (self.supervisor.slots(role)[0].ready() for role in ("scorer", "learner"))
        return Audit(self.pipeline, self.load, *workers)

    def _come_to_rest(self):
        """If it never does, the audit says what is missing."""

        def learned():
            audit = self.audit()
            audit.labels()
            return not audit.problems and "Learning as" in audit.learner.log.read_text()

        def told():
            audit = self.audit()
            audit.clients()
            return not audit.problems

        for slot in self.supervisor.slots("scorer")[1:]:
            slot.ready()
            self.supervisor.retire(slot)
        with contextlib.suppress(AssertionError):
            eventually(learned, 120 + self.load.count / 20_000)
            eventually(told, 60)


@contextmanager
def trial(directory, transactions, seed, brokers=1):
    with ExitStack() as stack:
        if brokers == 3:
            cluster = stack.enter_context(three_brokers(directory))
        else:
            cluster = [stack.enter_context(Broker(directory / "broker", free_port()))]
        addresses = ",".join(broker.address for broker in cluster)
        settings = {"session_timeout": f"{SESSION}s", "snapshot_interval": "4s"}
        pipeline = stack.enter_context(Pipeline(addresses, directory, **settings))
        yield Trial(stack.enter_context(Supervisor(pipeline)), cluster, Load(transactions, seed))
