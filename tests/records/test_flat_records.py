"""The quick way to read many small records takes only what the ordinary way reads alike."""

from stream.records.control import Pin
from stream.records.decisions import ListEntry
from stream.records.envelope import pack, unpack_flat

ENTRY = ListEntry("device", "d-1", 2**64 - 1, "block", None, "é", "ann", 1.5)


def test_whole_records_are_read():
    assert unpack_flat([pack(ENTRY)] * 2, ListEntry) == [ENTRY, ENTRY]


def test_a_flipped_bit_a_cut_or_another_kind_is_left_to_the_ordinary_way():
    whole = pack(ENTRY)
    others = [pack(Pin(0, None)), pack(ENTRY, compress=True)]
    for position, byte in enumerate(whole):
        others.append(whole[:position])
        others.append(whole[:position] + bytes([byte ^ 1]) + whole[position + 1 :])
    for other in others:
        assert unpack_flat([whole, other], ListEntry) is None
