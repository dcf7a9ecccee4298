"""The assignor of a stage that only one worker may run at a time."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

from aiokafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from aiokafka.coordinator.protocol import (
    ConsumerProtocolMemberAssignment,
    ConsumerProtocolMemberMetadata,
)


class OldestTakesAll(AbstractPartitionAssignor):
    """The member whose process started first gets every partition. The others stand by."""

    name = "oldest-takes-all"
    _started_at = time.time_ns().to_bytes(8, "big")

    @classmethod
    def metadata(cls, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(0, list(topics), cls._started_at)

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        oldest = min(members, key=lambda member: members[member].user_data)
        everything = [
            (topic, sorted(cluster.partitions_for_topic(topic) or ()))
            for topic in members[oldest].subscription
        ]
        return {
            member: ConsumerProtocolMemberAssignment(0, everything if member == oldest else [], b"")
            for member in members
        }

    @classmethod
    def on_assignment(cls, assignment: Any) -> None:
        pass
