"""Columns, features and fields can be added to what is stored, with no migration written."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest

import stream
from stream.errors import NewerFormatError
from stream.features.catalogue import CLIENT_ROW
from stream.records.control import Pin, Refit
from stream.records.envelope import Record, pack, unpack
from stream.records.keyed_table import KeyedTable
from stream.records.log import LogRecord
from stream.records.rows import Column, RowType
from stream.records.scored import Scored
from stream.scoring import clients
from stream.scoring.model import load_model
from stream.scoring.scorer import Scorer, Snapshot

ROOT = Path(stream.__file__).parents[1]
RELEASED = ROOT / "tests/formats/v1"


def released(name, kind):
    return unpack((RELEASED / f"{name}.bin").read_bytes(), kind)


def test_an_old_snapshot_opens_after_a_column_is_added_to_the_client_row(monkeypatch):
    before = Scorer(0, released("snapshot", Snapshot)).clients.table
    wider = RowType(Column("loyalty", "f4", default=7.5), *reversed(CLIENT_ROW.columns))
    monkeypatch.setattr(clients, "CLIENT_ROW", wider)
    after = Scorer(0, released("snapshot", Snapshot)).clients.table

    assert after.size == 200 and after.used_rows["transactions"].sum() > 10_000
    assert (after.used_rows["loyalty"] == 7.5).all()
    assert (after.used_keys == before.used_keys).all()
    for column in CLIENT_ROW.columns:
        assert after.used_rows[column.name].tobytes() == before.used_rows[column.name].tobytes()
    (newcomer,) = after.insert(np.array([123], np.uint64))
    assert after.rows[newcomer]["loyalty"] == 7.5


def test_a_column_from_a_newer_release_is_refused_rather_than_dropped():
    newer = KeyedTable(RowType(*CLIENT_ROW.columns, Column("loyalty", "f4")))
    snapshot = Snapshot(clients.SavedClients(newer.save()))
    with pytest.raises(NewerFormatError, match=r"newer release.*'loyalty'.*upgrade"):
        Scorer(0, unpack(pack(snapshot), Snapshot))


def test_a_field_or_a_kind_from_a_newer_release_is_refused(monkeypatch):
    newer_pin = msgspec.defstruct("Pin", [("colour", str, "red")], bases=(Pin,))
    with pytest.raises(NewerFormatError, match="unknown field"):
        unpack(pack(newer_pin(1, None)), LogRecord)

    newer_snapshot = msgspec.defstruct("Snapshot", [("colour", str, "red")], bases=(Snapshot,))
    with pytest.raises(NewerFormatError, match="unknown field"):
        unpack(pack(newer_snapshot()), Snapshot)

    with monkeypatch.context() as newer_release:
        newer_release.setitem(stream.records.migrations.VERSIONS, "Telegram", 2)
        packed = pack(msgspec.defstruct("Telegram", [], bases=(Record,))())
    with pytest.raises(NewerFormatError, match="'Telegram', is unknown"):
        unpack(packed, LogRecord)


def test_an_older_model_decides_the_same_among_new_and_reordered_features():
    model, scored = load_model(released("refit", Refit).model), released("scored", Scored)
    names = ("brand_new", *reversed(scored.names))
    features = np.vstack([np.ones(len(scored), np.float32), scored.features[::-1]])
    assert (model.predict(names, features) == model.predict(scored.names, scored.features)).all()


def test_an_older_model_takes_a_feature_that_is_gone_as_missing():
    model, scored = load_model(released("refit", Refit).model), released("scored", Scored)
    gone = scored.names.index("amount_z")
    names = scored.names[:gone] + scored.names[gone + 1 :]
    without = model.predict(names, np.delete(scored.features, gone, 0))
    scored.features[gone] = np.nan
    assert (without == model.predict(scored.names, scored.features)).all()


def test_the_feature_that_contributing_adds_works_on_an_old_snapshot(tmp_path):
    """The page's patch is applied to a copy of the package, which keeps its compiled kernels."""
    shutil.copytree(ROOT / "stream", tmp_path / "stream")
    patch = (ROOT / "CONTRIBUTING.md").read_text().split("```diff\n")[1].split("```")[0]
    assert patch.count("\n+++ ") == 1
    subprocess.run(
        ["git", "apply", "--recount", "-"], input=patch.encode(), cwd=tmp_path, check=True
    )
    program = f"""
import json, pathlib
from stream.records.envelope import unpack
from stream.records.log import Arrivals
from stream.scoring.scorer import Scorer, Snapshot
samples = pathlib.Path({str(RELEASED)!r})
scorer = Scorer(0, unpack((samples / "snapshot.bin").read_bytes(), Snapshot))
arrivals = unpack((samples / "arrivals.bin").read_bytes(), Arrivals)
first = scorer.score(arrivals).scored
arrivals.transactions.rows["transaction"] += 1
again = scorer.score(arrivals).scored
feature = first.names.index("longest_gap")
print(json.dumps([first.rows["fraud_probability"].tolist(), again.features[feature].tolist(),
                  first.features[first.names.index("gap")].tolist()]))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    probabilities, longest_gaps, gaps = json.loads(printed)
    expected = json.loads((RELEASED / "expected.json").read_text())["scores"]
    assert probabilities == pytest.approx([s["fraud_probability"] for s in expected], rel=1e-4)
    assert longest_gaps == gaps
