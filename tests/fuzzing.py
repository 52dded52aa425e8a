"""File corruption and Hypothesis strategies. `pytest --hypothesis-profile thorough` tries many more examples."""

import numpy as np
from hypothesis import strategies as st


def corrupt_bytes(content, seed):
    """Return `content` with flipped bits, a zeroed span, a random span or a truncated end, by `seed` modulo 4."""
    rng = np.random.default_rng(seed)
    data = np.frombuffer(content, np.uint8).copy()
    start = rng.integers(len(data))
    span = data[start : start + rng.integers(1, 600)]
    match seed % 4:
        case 0:
            data[rng.integers(len(data), size=12)] ^= np.uint8(1) << rng.integers(8, size=12, dtype=np.uint8)
        case 1:
            span[:] = 0
        case 2:
            span[:] = rng.integers(256, size=len(span))
        case 3:
            data = data[:start]
    return data.tobytes()


_TOKENS = [
    *"[]{}<>/:;,-\"'\\#&*!|=. \n\t\r\x000eé²",
    *("", "1e300", "1e-300", "9" * 30, "nan", "inf", "null", "true", "!!binary |", "---", "%", "&a [*a]", "\ufeff"),
]


@st.composite
def mutate_bytes(draw, content: bytes):
    """Draw a copy of `content` with up to four spans replaced or deleted."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))  # Hypothesis's own offsets cluster near 0
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.integers(len(content) + 1)
        length = rng.choice([0, 0, 1, 1, 1, 3, 20, len(content)])
        token = _TOKENS[rng.integers(len(_TOKENS))].encode() if rng.random() < 0.8 else rng.bytes(length % 5)
        content = content[:start] + token + content[start + length :]
    return content


ARRAY_MUTATIONS = {
    "missing": lambda array: None,
    "text": lambda array: np.full(array.shape, "x"),
    "one number": lambda array: np.array(3),
    "empty": lambda array: np.atleast_1d(array)[:0],
    "short": lambda array: np.atleast_1d(array)[1:],
    "narrow": lambda array: np.atleast_1d(array)[..., 1:],
    "nested": lambda array: array[None],
    "zero": np.zeros_like,
    "not a number": lambda array: np.full(array.shape, np.nan),
    "complex": lambda array: np.full(array.shape, 1j),
    "negative": lambda array: np.full(array.shape, -1),
    "huge": lambda array: np.full(array.shape, 10**9),
}
"""Ways to make one array of a model invalid while its archive stays readable."""

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda children: st.lists(children, max_size=8),
    max_leaves=12,
)
