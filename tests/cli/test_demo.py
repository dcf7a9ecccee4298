"""The demo, as a whole pipeline on real Kafka."""

import re
import signal
import subprocess
import sys

import psutil

from stream.local import children

DEMO = [sys.executable, "-m", "stream", "demo"]


def test_the_demo_learns_recovers_from_a_new_pattern_and_leaves_no_process_after_ctrl_c():
    demo = children.spawn([*DEMO, "--duration", "4m"], stdout=subprocess.PIPE, text=True)
    output = ""
    recalls = []
    for line in demo.stdout:
        output += line
        if match := re.search(r"changed its pattern.*recall (\d+)%", line):
            recalls.append(int(match[1]))
            # Recall covers a month, so it sinks with the new pattern and then rises.
            if recalls[-1] > min(recalls) + 10 and "pharmacy" in output[-600:]:
                break
    else:
        raise AssertionError(f"recall never recovered\n{output}")
    family = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(signal.SIGINT)
    output += demo.communicate(timeout=60)[0]
    assert re.search(r"Kafka is at 127.0.0.1:\d+", output)
    assert re.search(r"refits were promoted, and stack-\w+ decides", output)
    assert (demo.returncode, len(family)) == (0, 3)
    assert not psutil.wait_procs(family, timeout=10)[1]


def test_on_a_teams_own_kafka_it_keeps_to_its_own_topics_and_ends_by_itself(broker):
    command = [*DEMO, "--brokers", broker.address, "--duration", "4"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    assert re.search(r"produce to demo-\w+-transactions", done.stdout)
    assert re.search(r"Summary after \d+ simulated days: scored [1-9]", done.stdout)
