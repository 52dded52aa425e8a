import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien import MienError
from mien.evaluation.pairs import MAX_IMAGES, read_pairs


def write_and_read_pairs(directory, text, encoding="utf-8"):
    (directory / "pairs.csv").write_bytes(text.encode(encoding))
    paths, *columns = read_pairs(directory / "pairs.csv")
    return [(paths[probe], paths[reference], bool(same)) for probe, reference, same in zip(*columns, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,same\nzoë 1.jpg,x/2.png,1\n3.jpg,4.jpg,0\n",
        "zoë 1.jpg,x/2.png,1\n3.jpg,4.jpg,0",
        "\ufeffFirst;Second;Same person?\r\nzoë 1.jpg;x\\2.png;TRUE\r\n;;\r\n3.jpg;4.jpg;FALSE\r\n",
        'Door trial, March\n\nid,match,left,right,note\n1,Yes,"zoë 1.jpg", x/2.png,"hat, dark"\n0,no,3.jpg,4.jpg,\n',
        "sep=\t\nlabel\ta\tb\n1.0\tzoë 1.jpg\tx/2.png\n0.0\t3.jpg\t4.jpg\n",
        "Reference,Probe,same\nx/2.png,zoë 1.jpg,1\n4.jpg,3.jpg,0\n",
        "file_x,file_y,Decision\nzoë 1.jpg,x/2.png,Yes\n3.jpg,4.jpg,No\n",
        "No.,a,b,Ground truth\n1,zoë 1.jpg,x/2.png,1\n2,3.jpg,4.jpg,0\n",
        "a,b,same or different\nzoë 1.jpg,x/2.png,same\n3.jpg,4.jpg,different\n",
    ],
)
def test_read_pairs_accepts_table_variants(tmp_path, text):
    assert write_and_read_pairs(tmp_path, text) == [
        (tmp_path / "zoë 1.jpg", tmp_path / "x/2.png", True),
        (tmp_path / "3.jpg", tmp_path / "4.jpg", False),
    ]


@pytest.mark.parametrize(
    "text",
    ["1\t1\nAda_L\t1\t2\nAda_L\t1\tBo\t12\n", "Ada_L 1 2\nAda_L  1 Bo 12", "name,a,b,\nAda_L,1,2,\nAda_L,1,Bo,12\n"],
)
def test_read_pairs_accepts_lfw_format(tmp_path, text):
    first_path = tmp_path / "Ada_L/Ada_L_0001.jpg"
    assert write_and_read_pairs(tmp_path, text) == [
        (first_path, tmp_path / "Ada_L/Ada_L_0002.jpg", True),
        (first_path, tmp_path / "Bo/Bo_0012.jpg", False),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,different\n1.jpg,2.jpg,1\n", "may mean two"),
        ("a,b,isNotSame\n1.jpg,2.jpg,yes\n", "may mean two"),
        ("a,b,dark,Decision\n1.jpg,2.jpg,yes,no\n", "no unique label column"),
        ("a,b,dark,Decision\n1.jpg,2.jpg,yes,\n1.jpg,3.jpg,no,no\n1.jpg,4.jpg,no,yes\n", "no unique label column"),
        ("different,a,b\n1,1.jpg,2.jpg\n", "may mean two"),
        ("1,1.jpg,2.jpg,0\n", "no unique label column"),
        ("a,b,same\n1.jpg,2.jpg,maybe\n", "line 2"),
        ("a,b,same\n1.jpg,,1\n1.jpg,2.jpg,1\n", "line 2"),
        ("a,b,same\n1.jpg,2.jpg,1\nTotal,,1\n", "line 3"),
        ("", "no pairs"),
    ],
)
def test_read_pairs_rejects_ambiguous_table(tmp_path, text, message):
    with pytest.raises(MienError, match=message):
        write_and_read_pairs(tmp_path, text)


def test_read_pairs_rejects_non_utf8_encoding(tmp_path):
    with pytest.raises(MienError, match="CSV UTF-8"):
        write_and_read_pairs(tmp_path, "zoë.jpg,b.jpg,1", "cp1252")


@given(
    st.lists(
        st.sampled_from(["a.jpg", "b.png", "same", "1", "0", "²", "Ada", ",", ";", "\t", " ", "\n", '"', "\0"]),
        max_size=16,
    )
)
def test_arbitrary_text_gives_pairs_or_mien_error(tmp_path_factory, tokens):
    try:
        assert write_and_read_pairs(tmp_path_factory.getbasetemp(), "".join(tokens))
    except MienError as error:
        assert "pairs.csv" in str(error)


def test_read_pairs_memory_is_proportional_to_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr("mien.evaluation.pairs.MAX_PAIR_LIST_BYTES", 500_000)  # read() allocates this many bytes
    (path := tmp_path / "pairs.csv").write_text("".join(f"{n % 97}.jpg,{n % 89}.jpg,{n % 2}\n" for n in range(30_000)))
    tracemalloc.start()
    try:
        pairs = read_pairs(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(pairs.paths), len(pairs.same), pairs.same.sum()) == (97, 30_000, 15_000)
    assert peak_bytes < 6 * path.stat().st_size


def test_read_pairs_rejects_too_many_images(tmp_path):
    with pytest.raises(MienError, match="20,000 images"):
        write_and_read_pairs(tmp_path, "".join(f"{n}a.jpg,{n}b.jpg,1\n" for n in range(MAX_IMAGES)))
