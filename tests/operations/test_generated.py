import json
import os
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder
from jsonschema import Draft202012Validator

from scripts.generate import generated
from tests.operations.tools import ROOT, TOOLS, missing, run

PARSE = """
const {Parser} = require("@asyncapi/parser");
new Parser().parse(require("fs").readFileSync(0, "utf8")).then(({document, diagnostics}) =>
  console.log(JSON.stringify({
    errors: diagnostics.filter(found => found.severity === 0).map(found => found.message),
    topics: document && document.channels().all().map(channel => channel.address()),
  })));
"""


def test_the_committed_files_are_what_the_declarations_give():
    stale = [p.name for p, text in generated().items() if p.read_text("utf-8") != text]
    assert not stale, "run `make generate`"


def test_the_asyncapi_parser_accepts_the_document():
    if not (TOOLS / "node_modules/@asyncapi/parser").exists():
        missing("@asyncapi/parser")
    found = run(
        "node",
        "--eval",
        PARSE,
        input=(ROOT / "schemas/asyncapi.yaml").read_text(),
        env=os.environ | {"NODE_PATH": str(TOOLS / "node_modules")},
    )
    topics = ["transactions", "labels", "scores", "alerts", "dead-letters"]
    assert json.loads(found) == {"errors": [], "topics": topics}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("transaction", {"transaction_id": "t", "timestamp": 1e9, "amount": 1}),
        ("label", {"transaction_id": "t", "outcome": "maybe"}),
        ("score", {"transaction_id": "t"}),
        ("alert", {"transaction_id": "t"}),
        ("dead-letter", {"cause": "empty"}),
    ],
)
def test_a_schema_is_well_formed_and_refuses_a_wrong_message(name, message):
    schema = json.loads((ROOT / f"schemas/{name}.json").read_text())
    Draft202012Validator.check_schema(schema)
    assert not Draft202012Validator(schema).is_valid(message)


def test_the_wheel_holds_every_file_of_the_package_and_no_compiled_kernel(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = (p for p in ROOT.glob("stream/**/*") if p.is_file() and "__pycache__" not in p.parts)
    assert held == {path.relative_to(ROOT).as_posix() for path in files}
    assert "stream/offline/report/templates/report.html" in held
