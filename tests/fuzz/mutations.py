"""Changes to JSON records that mostly leave them valid JSON, so that their values are reached."""

import re

from tests.fuzz.messages import ODD_VALUES

_VALUE = re.compile(rb'(?<=: )(?:"[^"]*"|[-+.\w]+)')


def with_odd_values(data, rng):
    """Sometimes the record is repeated first, which gives its client a history."""
    if rng.random() < 0.3:
        data = b"\n".join(data.replace(b"t-0", b"t-%d" % rng.randrange(99)) for _ in range(3))
    for _ in range(rng.choice([1, 1, 2, 4])):
        found = list(_VALUE.finditer(data))
        if found:
            start, end = rng.choice(found).span()
            data = data[:start] + rng.choice(ODD_VALUES) + data[end:]
    return data
