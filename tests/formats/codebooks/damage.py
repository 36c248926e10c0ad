"""Strategies for files that were cut short or had bytes changed."""

from hypothesis import strategies as st


def cut(content):
    return st.integers(0, len(content) - 1).map(lambda size: content[:size])


@st.composite
def altered(draw, content):
    """A few bytes replaced, put in or taken out."""
    result = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(result) - 1))
        new = draw(st.binary(max_size=4) | st.sampled_from([b"\xff\xff\xff\x7f", b"9", b"-", b" ", b"\n", b"e99"]))
        result[at : at + draw(st.sampled_from([len(new), len(new), 0, 1]))] = new
    return bytes(result)
