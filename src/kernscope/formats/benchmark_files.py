"""The files of a benchmark's workspace, beside its report."""

from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from kernscope.formats import documents
from kernscope.formats.table_files import of_records
from kernscope.model.benchmark import BenchmarkResult, Latency, LoadPoint
from kernscope.model.requests import Recording, Request
from kernscope.model.version import SCHEMA_VERSION

REQUESTS = "requests.jsonl"

_RATES = ("request_throughput", "output_throughput", "total_token_throughput", "request_goodput")


def client_result(result: BenchmarkResult, point: LoadPoint) -> bytes:
    """inferencex_result.json, which has the layout of `vllm bench serve`."""
    return documents.encode(
        {
            "schema_version": SCHEMA_VERSION,
            "date": result.timestamp.replace("_", "-"),
            "backend": result.framework,
            "model_id": result.model,
            "tokenizer_id": result.tokenizer,
            "request_rate": result.load.request_rate or "inf",
            "burstiness": result.load.burstiness,
            **_flat(point),
        }
    )


def sweep(points: Sequence[LoadPoint]) -> bytes:
    return of_records(list(map(_flat, points)), "csv")


def _flat(point: LoadPoint) -> dict[str, object]:
    rates = point.throughput
    row: dict[str, object] = {
        "max_concurrency": point.concurrency,
        "num_prompts": point.num_prompts,
        "duration": rates and rates.duration_seconds,
        "completed": rates.completed_requests if rates else 0,
        "failed": point.failed_requests,
        "total_input_tokens": rates and rates.total_input_tokens,
        "total_output_tokens": rates and rates.total_output_tokens,
        **{name: getattr(rates, name, None) for name in _RATES},
    }
    for name in Latency.__struct_fields__:
        for figure in ("mean", "median", "std", "p99"):
            figures = getattr(point.latency, name, None)
            row[f"{figure}_{name}_ms"] = getattr(figures, f"{figure}_ms", None)
    return row


class _Line(Struct):
    concurrency: int
    output_tokens: int
    error: str | None
    chunks_ms: list[float]


def read_requests(file: Path) -> dict[int, list[Request]]:
    """Those that succeeded, by concurrency, each starting at 0. A killed run leaves half a line."""
    found: dict[int, list[Request]] = {}
    decoder = msgspec.json.Decoder(_Line)
    with file.open("rb") as lines:
        for text in lines:
            try:
                line = decoder.decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
            if line.chunks_ms and not line.error:
                chunks = array("d", (np.array(line.chunks_ms) / 1e3).tobytes())
                found.setdefault(line.concurrency, []).append(
                    Request(
                        asked_input=0,
                        asked_output=0,
                        start=0,
                        end=chunks[-1],
                        chunks=chunks,
                        output_tokens=line.output_tokens,
                    )
                )
    return found


def request_lines(recording: Recording) -> Iterator[bytes]:
    """Times are milliseconds: `start_ms` from the load's start, and the rest from the request's."""
    for request in recording.requests:
        line = {
            "schema_version": SCHEMA_VERSION,
            "concurrency": recording.concurrency,
            "start_ms": round((request.start - recording.began) * 1e3, 3),
            "queued_ms": round(request.queued * 1e3, 3),
            "asked_input": request.asked_input,
            "asked_output": request.asked_output,
            "input_tokens": request.input_tokens,
            "output_tokens": request.output_tokens,
            "cached_tokens": request.cached_tokens,
            "error": request.error,
            "chunks_ms": ((np.asarray(request.chunks) - request.start) * 1e3).round(3).tolist(),
        }
        yield msgspec.json.encode(line) + b"\n"
