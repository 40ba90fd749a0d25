"""Reading a completion's events, in each server's dialect and however the network cuts them."""

import asyncio
import json
from itertools import pairwise
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernscope.formats.completion_stream import Stream, message_of
from kernscope.serving import dialect
from kernscope.serving.link import Reply

USAGE = {"prompt_tokens": 9, "completion_tokens": 3}


def event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)}\n\n"


def text(said, finish=None, **more):
    return {"choices": [{"text": said, "finish_reason": finish}], **more}


def delta(finish=None, usage=None, **said):
    return {"choices": [{"delta": said, "finish_reason": finish}], "usage": usage}


def read(*events):
    """Event number N arrives at time N."""
    stream = Stream()
    for number, each in enumerate(events):
        stream.feed(each if isinstance(each, bytes) else event(each).encode(), number)
    stream.close(len(events))
    return stream


@pytest.mark.parametrize(
    ("events", "times"),
    [
        ([text("a"), text(""), text("c", "length"), {"choices": [], "usage": USAGE}], [0, 1, 2]),
        ([text("a"), text("b"), text("", "length"), {"choices": [], "usage": USAGE}], [0, 1, 2]),
        ([text("a"), text("b"), text("c"), text("", "length", usage=USAGE)], [0, 1, 2]),
        ([text("abc"), text("", "length", usage=USAGE), "[DONE]"], [0]),
        ([delta(role="assistant", content=""), delta(content="abc"), delta("stop", USAGE)], [1]),
        ([delta(role="assistant"), delta(content="abc"), delta("stop", USAGE)], [1]),
        ([delta(role="assistant", content=None), delta(content="abc"), delta("stop", USAGE)], [1]),
        ([delta(role="assistant", content="abc"), delta("stop", USAGE)], [0]),
        (
            [
                delta(reasoning="a"),
                delta(reasoning_content="b", content=None),
                delta(tool_calls=[{"index": 0}]),
                delta("tool_calls", USAGE),
            ],
            [0, 1, 2],
        ),
        ([text(""), text("a"), text("b"), text("c", "length", usage=USAGE)], [1, 2, 3]),
        ([text(""), text("b"), text("c", "length", usage=USAGE)], [0, 1, 2]),
        ([text(""), text("abc", "length", usage=USAGE)], [1]),
        ([text(""), text("", "length", usage=USAGE)], [0]),
        ([*map(text, ["", "", "a", "", "c", "", ""]), text("", "length", usage=USAGE)], [2, 3, 4]),
        ([delta(content=""), *[delta(content="a")] * 3, delta("stop", USAGE)], [1, 2, 3]),
        ([b": ping\n\n", text("abc", "length", usage=USAGE), b"id: 4\nretry: 1\n\n"], [1]),
    ],
)
def test_only_chunks_with_tokens_are_timed(events, times):
    stream = read(*events)
    assert (list(stream.times), stream.error) == (times, None)
    assert stream.finish_reason and stream.usage.completion_tokens == 3


@pytest.mark.parametrize(
    ("sent", "taken"), [(8.0, 8), (-1, None), (10**400, None)], ids=["8.0", "-1", "huge"]
)
def test_a_count_that_cannot_be_true_is_no_count(sent, taken):
    stream = read(text("a", usage={"prompt_tokens": sent, "completion_tokens": sent}))
    assert (stream.usage.prompt_tokens, stream.usage.completion_tokens) == (taken, taken)
    assert stream.error is None


def test_a_running_count_is_read_to_its_end():
    counts = [text("a", usage={"completion_tokens": n}) for n in (2, 5, 6)]
    assert read(*counts).usage.completion_tokens == 6


@pytest.mark.parametrize(
    "failure",
    [
        {"error": {"message": "it broke", "type": "InternalServerError", "code": 500}},
        {"error": "it broke"},
        {"object": "error", "message": "it broke"},
        b'error: {"message": "it broke"}\n\n',
        b"event: error\ndata: it broke\n\n",
    ],
)
def test_an_error_in_the_stream_is_kept_whatever_follows(failure):
    stream = read(text("a"), failure, text("b", "length", usage=USAGE), "[DONE]")
    assert stream.error == "the stream carried an error: it broke"


def test_an_event_that_is_no_completion_fails_the_stream():
    assert "is not a completion's JSON: <html>" in read(text("a"), "<html>").error
    assert "is not a completion's JSON" in read({"choices": 3}).error
    assert "is not a completion's JSON" in read(b'data: {"choices": [{"te').error


def test_half_a_character_is_still_a_token():
    stream = read(
        b'data: {"choices":[{"text":"\xe2\x80"}]}\n\n', '{"choices":[{"text":"\\ud83d"}]}'
    )
    assert (len(stream.times), stream.error) == (2, None)


def test_an_event_may_span_lines_and_lack_its_last_line_feed():
    stream = read(b'data: {"choices":\r\ndata: [{"text": "a"}]}\r\n\r\n', b"data:[DONE]")
    assert (stream.text, stream.done, stream.error) == (["a"], True, None)


@given(
    st.lists(st.text("a \n\r\u2028\u2029\x85é😀:", min_size=1, max_size=5), min_size=1, max_size=8),
    st.lists(st.integers(0, 900), max_size=20),
    st.sampled_from(["\n", "\r\n"]),
)
def test_where_the_network_cuts_a_stream_changes_nothing(pieces, cuts, newline):
    events = [*map(text, pieces), text("", "length"), "[DONE]"]
    data = "".join(map(event, events)).replace("\n", newline).encode()
    edges = [0, *sorted(cuts), len(data) + 900]
    stream = read(*(data[a:b] for a, b in pairwise(edges)))
    assert (stream.text, stream.finish_reason, stream.done) == (pieces, "length", True)
    assert stream.error is None and list(stream.times) == sorted(stream.times)


@given(st.lists(st.binary(max_size=30) | st.sampled_from([b"data: ", b"\n", b"{", b"error:"])))
def test_no_bytes_make_the_reader_raise_or_find_a_token(pieces):
    assert not read(*pieces).times


def test_an_error_is_quoted_in_one_short_line():
    assert message_of(b'{"detail": "prompt must be\\na string"}') == "prompt must be a string"
    assert message_of(b"x" * 290 + b" a-secret-at-the-cut") == "x" * 290 + "…"


@pytest.mark.parametrize(
    "body",
    [b"<html>", b'{"data": [{"id": "\xff"}], "version": "\xff"}', b'{"a": ' + b"[" * 100_000],
    ids=["no JSON", "no UTF-8", "too deep"],
)
def test_a_server_that_garbles_its_name_and_version_has_neither(body):
    connection = mock.Mock(ask=mock.AsyncMock(return_value=Reply(status=200, body=body)))
    assert asyncio.run(dialect.served_name(connection, "wanted", [])) == "wanted"
    assert asyncio.run(dialect.server_version(connection, "vllm")) is None
