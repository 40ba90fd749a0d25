"""Throughput and latency as `vllm bench serve` defines them, from the requests that succeeded."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from kernscope.analysis.serving import intervals
from kernscope.model.benchmark import Latency, LatencyFigures, LoadPoint, Throughput
from kernscope.model.requests import Recording, Request
from kernscope.model.timeline import Floats

_MOST_CAUSES = 10


def ttft(request: Request) -> float:
    return request.chunks[0] - request.start


def e2el(request: Request) -> float:
    return request.chunks[-1] - request.start


def tpot(request: Request) -> float | None:
    later = request.output_tokens - 1
    return (request.chunks[-1] - request.chunks[0]) / later if later > 0 else None


_OF_A_REQUEST: dict[str, Callable[[Request], float | None]] = {
    "ttft": ttft,
    "tpot": tpot,
    "e2el": e2el,
}


def point_of(recording: Recording, goodput: Mapping[str, float]) -> LoadPoint:
    good = [request for request in recording.requests if not request.error]
    causes = Counter(request.error for request in recording.requests if request.error)
    most = _most_in_flight(recording.requests)
    parts = [good[part] for part in intervals.blocks(len(good), most)]
    finished = len(recording.requests) == recording.planned
    # A load that was cut off is measured up to its last reply.
    end = max((request.end for request in (recording.requests if finished else good)), default=0)
    cached = [request.cached_tokens for request in good if request.cached_tokens is not None]
    return LoadPoint(
        concurrency=recording.concurrency,
        most_in_flight=most,
        num_prompts=recording.planned,
        finished=finished,
        throughput=_throughput(parts, end - recording.began, goodput) if good else None,
        latency=_latency(parts) if good else None,
        failed_requests=causes.total(),
        failures=dict(causes.most_common(_MOST_CAUSES)),
        cached_tokens=sum(cached) if cached else recording.cache_hits,
        client_cpu_share=recording.cpu_share,
        client_lag_ms=recording.lag * 1e3,
    )


def _most_in_flight(requests: Sequence[Request]) -> int:
    steps = sorted(step for r in requests for step in ((r.start, 1), (r.end, -1)))
    return max(accumulate((change for _, change in steps), initial=0)) or 1


def headline(points: Sequence[LoadPoint]) -> LoadPoint | None:
    measured = [point for point in points if point.throughput]
    return max(measured, key=_rank, default=None)


def _rank(point: LoadPoint) -> tuple[bool, float]:
    return point.is_sound, point.throughput.output_throughput if point.throughput else 0


def _throughput(
    parts: Sequence[Sequence[Request]], seconds: float, limits: Mapping[str, float]
) -> Throughput:
    """By Little's law a rate is the requests in flight times the work of a request over its time.

    The load fixes the first, so a rate is as uncertain as the second.
    """

    def is_good(request: Request) -> bool:
        return all((_OF_A_REQUEST[name](request) or 0) * 1e3 <= ms for name, ms in limits.items())

    work: dict[str, Callable[[Request], int]] = {
        "request_throughput": lambda request: 1,
        "output_throughput": lambda request: request.output_tokens,
        "total_token_throughput": lambda request: request.input_tokens + request.output_tokens,
        **({"request_goodput": is_good} if limits else {}),
    }
    times = [sum(request.end - request.start for request in part) for part in parts]
    totals, bounds = {}, {}
    for name, amount in work.items():
        sums = [sum(map(amount, part)) for part in parts]
        totals[name] = total = sum(sums)
        if (half := intervals.reach(sums, times)) is not None:
            spread = half * sum(times)
            bounds[name] = max(total - spread, 0) / seconds, (total + spread) / seconds
    return Throughput(
        request_throughput=totals["request_throughput"] / seconds,
        output_throughput=totals["output_throughput"] / seconds,
        total_token_throughput=totals["total_token_throughput"] / seconds,
        request_goodput=totals["request_goodput"] / seconds if limits else None,
        completed_requests=totals["request_throughput"],
        total_input_tokens=totals["total_token_throughput"] - totals["output_throughput"],
        total_output_tokens=totals["output_throughput"],
        duration_seconds=seconds,
        intervals=bounds,
    )


def samples_of(requests: Sequence[Request]) -> dict[str, Floats]:
    """In seconds, by the fields of `Latency`."""
    each = {
        name: np.array([s for s in map(of, requests) if s is not None])
        for name, of in _OF_A_REQUEST.items()
    }
    return each | {"itl": np.concatenate([np.diff(request.chunks) for request in requests])}


def _latency(parts: Sequence[Sequence[Request]]) -> Latency:
    samples = list(map(samples_of, parts))
    return Latency(**{name: _figures([part[name] for part in samples]) for name in samples[0]})


def _figures(seconds: Sequence[Floats]) -> LatencyFigures:
    parts = [part * 1e3 for part in seconds]
    whole = np.concatenate(parts)
    if not len(whole):
        return LatencyFigures()
    mean, (median, p99) = float(whole.mean()), np.quantile(whole, [0.5, 0.99]).tolist()
    bounds = {
        "mean_ms": intervals.of_mean(parts, mean),
        "median_ms": intervals.of_quantile(parts, whole, 0.5, median),
        "p99_ms": intervals.of_quantile(parts, whole, 0.99, p99),
    }
    return LatencyFigures(
        mean_ms=mean,
        median_ms=median,
        p99_ms=p99,
        std_ms=float(whole.std()),
        samples=len(whole),
        intervals={name: pair for name, pair in bounds.items() if pair},
    )
