"""Finding out, with a few small requests, what a server accepts and what it adds to a prompt."""

import contextlib
import itertools
import re
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Struct, structs

from kernscope.model.benchmark_config import BenchmarkConfig, Endpoint
from kernscope.model.errors import suggest
from kernscope.serving import workload
from kernscope.serving.client import Driver
from kernscope.serving.connection import Connection, ServerError
from kernscope.serving.prompts import Vocabulary
from kernscope.serving.workload import Dialect

_PROBE_LENGTHS = (16, 2)
_ASK_SECONDS = 30
_NO_ROUTE, _NO_KEY = (404, 405), (401, 403)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_HITS = re.compile(rb"^vllm:(?:gpu_)?prefix_cache_hits_total(?:\{.*\})? ([\d.e+]+)", re.MULTILINE)


class _Model(Struct):
    id: str


class _Models(Struct):
    data: list[_Model]


class _Version(Struct):
    version: str


async def served_name(connection: Connection, wanted: str, warnings: list[str] | None) -> str:
    """A server may serve its one model under another name. `warnings` hears of that."""
    reply = await connection.ask("/v1/models", seconds=_ASK_SECONDS)
    names = []
    with contextlib.suppress(*_UNREADABLE):
        names = [model.id for model in msgspec.json.decode(reply.body, type=_Models).data]
    if len(names) == 1 and wanted not in names:
        if wanted and warnings is not None:
            warnings.append(f"the server has {names[0]}, and not {wanted}; that was measured")
        return names[0]
    if not wanted:
        remedy = suggest("", names[:8]) if names else f"/v1/models lists none ({reply})"
        raise ServerError(f"name the model to ask for with --model; {remedy}")
    return wanted


async def server_version(connection: Connection, framework: str) -> str | None:
    route = "/server_info" if framework == "sglang" else "/version"
    reply = await connection.ask(route, seconds=_ASK_SECONDS)
    try:
        return msgspec.json.decode(reply.body, type=_Version).version
    except _UNREADABLE:
        return None


async def cache_hits(connection: Connection) -> int | None:
    """vLLM's running count of the tokens that its prefix cache has supplied."""
    found = _HITS.findall((await connection.ask("/metrics", seconds=_ASK_SECONDS)).body)
    return round(sum(map(float, found))) if found else None


async def negotiate(
    connection: Connection,
    config: BenchmarkConfig,
    model: str,
    vocabulary: Vocabulary,
    random: np.random.Generator,
) -> Dialect:
    """The first way of asking that is not refused. Whether its stream was sound, the load shows."""
    refusals: dict[Endpoint, str] = {}
    missing: set[Endpoint] = set()
    for dialect in _candidates(config, model, vocabulary):
        if dialect.endpoint in missing:
            continue
        probe = workload.request(dialect, vocabulary, random, _PROBE_LENGTHS)
        driver = Driver(connection, dialect, vocabulary, [probe], 1, config.stall_seconds)
        await driver.run()
        (request,), status = driver.ended, driver.status
        if status == 200 and (request.chunks or not dialect.ids):
            return structs.replace(dialect, overhead=max(request.input_tokens - probe.input_len, 0))
        if status in _NO_KEY:
            raise ServerError(f"the server wants a key ({request.error}); put it in OPENAI_API_KEY")
        if not status:
            raise ServerError(f"the first request failed: {request.error}")
        refusals[dialect.endpoint] = f"{workload.ROUTES[dialect.endpoint]} gave {request.error}"
        if status in _NO_ROUTE:
            missing.add(dialect.endpoint)
    raise ServerError(f"the server refuses every request: {'; '.join(refusals.values())}")


def _candidates(config: BenchmarkConfig, model: str, vocabulary: Vocabulary) -> Iterator[Dialect]:
    forcings = ["ignore_eos", "generation_config", None] if config.ignore_eos else [None]
    for endpoint in [config.endpoint] if config.endpoint else workload.ROUTES:
        forms = [True, False] if vocabulary.tokenizer and endpoint == "completions" else [False]
        limits = ["max_tokens", *["max_completion_tokens"] * (endpoint == "chat")]
        for usage, forcing, ids, limit in itertools.product((True, False), forcings, forms, limits):
            yield Dialect(
                model=model,
                endpoint=endpoint,
                ids=ids,
                forcing=forcing,
                limit=limit,
                asks_usage=usage,
            )
