"""Reaching Kafka: the options that every client shares, and why a connection failed."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from stream.errors import ClusterError, InputError
from stream.settings import Settings

_CONNECT_MS = 10_000


def read_secret(path: Path) -> str:
    try:
        secret = path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the secret in {path}: {type(error).__name__}") from None
    if not secret:
        raise InputError(f"{path} is empty, and should hold a secret")
    return secret


def options(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.brokers,
        "client_id": settings.name,
        **_security(settings),
    }


async def check_connection(settings: Settings) -> None:
    """aiokafka gives one error for every failure to connect. This gives the cause."""
    try:
        hosts = collect_hosts(settings.brokers.replace(" ", ""), randomize=False)
    except ValueError:
        raise InputError(f"brokers: expected HOST:PORT, got {settings.brokers!r}") from None
    security, cause = _security(settings), ""
    for host, port, _ in hosts:
        try:
            connection = await create_conn(host, port, request_timeout_ms=_CONNECT_MS, **security)
            try:
                await connection.send(MetadataRequest([]))
                return
            finally:
                connection.close()
        except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError):
            login = f"{settings.sasl_username!r} with {settings.sasl_mechanism}"
            raise ClusterError(f"Kafka refused the login of {login}; check the password") from None
        except ssl.SSLError as error:
            cause = f"TLS failed ({error.reason}); check tls_ca_file and tls_cert_file"
        except (errors.KafkaError, ConnectionResetError):
            cause = "it closed the connection; check the tls and sasl settings"
        except OSError:
            cause = "nothing answers; check --brokers, or start one with `fraud-stream kafka`"
    raise ClusterError(f"cannot reach Kafka at {settings.brokers}: {cause}")


def explained(error: errors.KafkaError, settings: Settings) -> ClusterError:
    """An error that aiokafka has given up on, with the way on."""
    if isinstance(
        error, errors.TopicAuthorizationFailedError | errors.GroupAuthorizationFailedError
    ):
        return ClusterError(f"Kafka denies us: {error}; docs/operations.md lists the ACLs")
    if error.retriable or isinstance(error, errors.KafkaTimeoutError):
        return ClusterError(f"lost Kafka at {settings.brokers} ({error}); it is safe to restart")
    return ClusterError(f"Kafka says {error}")


async def hang_up(closing: Awaitable[None]) -> None:
    """Closing a TLS connection can wait half a minute for a goodbye that nothing depends on."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(closing, 1)


@asynccontextmanager
async def administering(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**options(settings))
    try:
        await admin.start()
        yield admin
    finally:
        await hang_up(admin.close())


@asynccontextmanager
async def reading(
    settings: Settings, topic: str, start: str = "earliest"
) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer of all the topic's partitions, in no group."""
    async with administering(settings) as admin:  # Asking for it by name could create it.
        found = [t["partitions"] for t in await admin.describe_topics() if t["topic"] == topic]
    if not found:
        raise ClusterError(
            f"there is no topic {topic!r} that we may see; `fraud-stream run` creates it"
        )
    consumer = AIOKafkaConsumer(
        **options(settings),
        auto_offset_reset=start,
        isolation_level="read_committed",
        fetch_max_wait_ms=100,
    )
    try:
        await consumer.start()
        consumer.assign([TopicPartition(topic, number) for number in range(len(found[0]))])
        yield consumer
    finally:
        await hang_up(consumer.stop())


async def follow(settings: Settings, topic: str, start: str = "earliest") -> AsyncGenerator[bytes]:
    async with reading(settings, topic, start) as consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=1_000)).values():
                for record in records:
                    yield record.value or b""


async def end_offsets(settings: Settings, topic: str) -> list[int]:
    async with reading(settings, topic) as consumer:
        return list((await consumer.end_offsets(list(consumer.assignment()))).values())


async def read_whole(settings: Settings, topic: str) -> list[Any]:
    """Every record that a topic of one partition holds now."""
    partition, records = TopicPartition(topic, 0), []
    async with reading(settings, topic) as consumer:
        end = (await consumer.end_offsets([partition]))[partition]
        while await consumer.position(partition) < end:
            records += (await consumer.getmany(timeout_ms=500)).get(partition, [])
    return records


def place_of(record: Any, partition: tuple[str, int]) -> str:
    return f"record {record.offset} of {partition[0]!r}, partition {partition[1]},"


def _security(settings: Settings) -> dict[str, Any]:
    context = None
    if settings.tls or settings.tls_ca_file or settings.tls_cert_file or settings.tls_key_file:
        try:
            context = ssl.create_default_context(cafile=settings.tls_ca_file)
            if settings.tls_cert_file:
                context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, "")
        except OSError as error:
            raise InputError(
                f"cannot load tls_ca_file, tls_cert_file or tls_key_file: {error}"
            ) from None
    transport = "SSL" if context else "PLAINTEXT"
    if not (settings.sasl_mechanism and settings.sasl_password_file):
        return {"security_protocol": transport, "ssl_context": context}
    return {
        "security_protocol": f"SASL_{transport}",
        "ssl_context": context,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": read_secret(settings.sasl_password_file),
    }
