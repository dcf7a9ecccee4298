import random

import cramjam
import numpy as np
import pytest

from stream.errors import FormatError
from stream.records.envelope import pack, unpack
from stream.records.scored import LABEL, Labels
from stream.scoring.scorer import Snapshot
from tests.fuzz.stored import StoredTarget, sealed


@pytest.fixture(scope="module")
def target():
    return StoredTarget()


def test_every_undamaged_sample_is_accepted(target):
    assert all(map(target, target.seeds))


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_record_with_a_valid_checksum_is_refused_or_safe_to_use(target, seed):
    rng = random.Random(seed)
    accepted = [target(rng.randbytes(64)) for _ in range(700)]
    assert 0.1 < np.mean(accepted) < 0.9


def test_a_small_record_cannot_expand_without_bound():
    bomb = bytes(cramjam.zstd.compress(bytes(100_000_000), level=1))
    with pytest.raises(FormatError, match="does not decompress to 33,554,432 bytes or fewer"):
        unpack(sealed(1, bomb, is_compressed=True), Snapshot)


@pytest.mark.parametrize("rows", [100_000, 2_000_000])
def test_a_record_that_compresses_extremely_well_still_opens(rows):
    assert unpack(pack(Labels(LABEL.blank(rows)), compress=True), Labels).rows.size == rows


@pytest.mark.parametrize("body", [b"\xdd\xff\xff\xff\xff", b"\x91" * 100_000], ids=["long", "deep"])
def test_a_list_that_claims_too_much_or_nests_too_deep_is_refused(body):
    with pytest.raises(FormatError):
        unpack(sealed(1, body), Snapshot)
