import asyncio
import base64
import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from demur import InputError
from demur.engine.batcher import DecisionRequest
from demur.server.bodies import JsonLimits, read_requests

KEYS = st.sampled_from(["instances", "image", "features", "id", "details", "other"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)
FORM_PIECES = [
    *(b"--b", b"--", b"\r\n", b"\r\n\r\n", b"Content-Disposition: form-data", b'; name="id"'),
    *(b'; name="image"', b'; filename="a"', b"; filename*=x''%ff", b"\xff", b"x", b":"),
]
TYPES = st.sampled_from([b"", b"application/json", b"multipart/form-data; boundary=b"])
CHARSETS = st.sampled_from([b"", b"; charset=utf-16", b"; charset=none", b"; charset=\0", b'; "'])


def read(body, content_type=b"", query=b""):
    return asyncio.run(read_requests(body, content_type, query, JsonLimits(32, 8, 1000)))


@given(
    st.binary()
    | DOCUMENTS.map(json.dumps).map(str.encode)
    | st.lists(st.sampled_from(FORM_PIECES)).map(lambda parts: b"--b\r\n" + b"".join(parts)),
    st.tuples(TYPES, CHARSETS).map(b"".join),
    st.sampled_from([b"", b"", b"id=%ff", b"details", b"\xff=&&="]),
)
def test_any_body_gives_requests_or_a_refusal(body, content_type, query):
    with suppress(InputError):
        asked = read(body, content_type, query)
        for request in [asked] if isinstance(asked, DecisionRequest) else asked:
            assert isinstance(request.source, bytes | dict | InputError)


@given(
    st.binary(min_size=1),
    st.sampled_from([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes]),
    st.sampled_from(["", "data:image/png;base64,"]),
    st.sampled_from(["", "=\n"]),
)
def test_every_spelling_of_base64_gives_the_bytes(content, encode, prefix, stripped):
    text = prefix + encode(content).decode().rstrip(stripped)
    assert read(json.dumps({"image": text}).encode()).source == content
