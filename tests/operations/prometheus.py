"""A real Prometheus with the shipped configuration, pointed at local workers."""

import json
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager

import yaml

from stream.local import children
from stream.local.broker import free_port
from tests.operations.tools import ROOT, tool
from tests.pipeline import eventually

SHIPPED = ROOT / "monitoring/prometheus"


class Prometheus:
    def __init__(self, port):
        self.address = f"127.0.0.1:{port}"

    def ask(self, route, **parameters):
        url = f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=10) as response:
            return json.load(response)["data"]

    def values(self, query):
        return [float(found["value"][1]) for found in self.ask("query", query=query)["result"]]

    def is_up(self):
        try:
            return self.values("1 * vector(1)") == [1]
        except OSError:
            return False


@contextmanager
def scraping(directory, ports):
    config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(SHIPPED / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    server = Prometheus(free_port())
    command = [tool("prometheus"), f"--config.file={directory}/prometheus.yml"]
    command += [
        f"--storage.tsdb.path={directory}/samples",
        f"--web.listen-address={server.address}",
    ]
    with (log := directory / "prometheus.log").open("w") as output:
        process = children.spawn(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        eventually(server.is_up, 30, log.read_text)
        yield server
    finally:
        children.stop(process, grace=5)
