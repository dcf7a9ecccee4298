"""A set of rules, ready to be matched against batches of one schema."""

import zlib
from functools import lru_cache

import msgspec
import numpy as np

from stream.errors import FormatError
from stream.records.decisions import Rule
from stream.records.schema import Schema
from stream.records.scored import Scored
from stream.scoring.rules.conditions import Compiler, ConditionError
from stream.scoring.rules.fields import fields_of, read_fields
from stream.scoring.rules.program import INSTRUCTION, Op, run


class Matcher:
    def __init__(self, rules: tuple[Rule, ...], schema: Schema) -> None:
        self._count = len(rules)
        compiler = Compiler(fields_of(schema), strict=False)
        instructions = []
        for number, rule in enumerate(rules):
            try:
                instructions += [*compiler.compile(rule.when), (Op.STORE, number, 0.0)]
            except ConditionError as error:  # `rules apply` stores no such rule.
                raise FormatError(f"the stored rule {rule.name!r} cannot be read {error}") from None
        self._instructions = np.array(instructions, INSTRUCTION)
        self._inputs = compiler.inputs

    def match(self, scored: Scored) -> np.ndarray:
        """A row for each rule, which says where its condition holds."""
        return run(self._instructions, read_fields(self._inputs, scored), self._count)


@lru_cache(8)
def rules_id(rules: tuple[Rule, ...]) -> int:
    """Made from their content. A scored row keeps it, so that `explain` finds their text."""
    return zlib.crc32(msgspec.msgpack.encode(rules))
