"""Counts and pairs files, as people, spreadsheets and R save them."""

import pytest

import abtt
from abtt.evaluation.data.pairs import read_pairs
from abtt.formats.side.counts import read_counts
from abtt.storage.location import Location
from abtt.table import word_arrays


def counts_in(tmp_path, data, *words):
    (tmp_path / "counts").write_bytes(data)
    return (
        read_counts(Location.parse(tmp_path / "counts")).of(word_arrays.from_list(words)).tolist()
    )


@pytest.mark.parametrize(
    "data",
    [
        b" the 52000\nof 12\na 7\n",
        b"the\t52000\n of\t12\na \t 7\n",
        b"the, 52000\nof, 12\na, 7\n",
        b"52000\tthe\n12\tof\n7\ta\n",
        b"  52000 the\n     12 of\n      7 a\n",
        b"the 52000.000\nof 12.000\na 7.000\ntotal 3\n",
        b"1 the 52000\n2 of 12\n3 a 7\n",
        b"word\tdocuments\tcount\nthe\t9\t52000\nof\t8\t12\na\t5\t7\n",
        b"word pos count\nthe det 52000\nof prep 12\na det 7\n",
        b"the,52000,\nof,12,\na,7,\n",
        b"word;count\nthe;52000;\nof;12;\na;7\n",
        b"My counts,\n\nword,count\nthe,52000\nof,12\na,7\n",
        b"Counts of my corpus\nthe 52,000\nof 12\na 7\n",
        b'"word"\t"n"\n"1"\t"the"\t52000\n"2"\t"of"\t12\n"3"\t"a"\t7\n',
        b'"the"\t"52000"\n"of"\t"12"\n"a"\t"7"\n',
        b'"word" "n"\n"1" "the" 52000\n"2" "of" 12\n"3" "a" 7\n',
        b",0,1\n0,the,52000\n1,of,12\n2,a,7\n",
    ],
)
def test_counts(tmp_path, data):
    assert counts_in(tmp_path, data, b"the", b"of", b"a", b"0") == [52000, 12, 7, 0]


@pytest.mark.parametrize("separator", [b" ", b"\t"])
def test_counted_tokens_match_byte_for_byte(tmp_path, separator):
    words = [
        b"the",
        b" the",
        b"caf\xe9",
        b'"',
        b'"b"',
        b",",
        b"#",
        b"a\xc2\xa0b",
        b"a b",
        b" ",
        b"7",
    ]
    data = b"".join(b"%s%s%d\n" % (word, separator, n) for n, word in enumerate(words, 20))
    assert counts_in(tmp_path, data, *words) == list(range(20, 20 + len(words)))


def test_a_quote_as_r_escapes_it(tmp_path):
    assert counts_in(tmp_path, b'"a"\t3\n"\\""\t2\n"\\"\t1\n', b'"', b"\\") == [2, 1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"the,500,40\nof,300,30\n", "unclear which"),
        (b"the,der,500\nof,von,300\n", "unclear which"),
        (b"the,52,000\nof,12\na,7\n", "line 1"),
        (b"the;52.000\nof;12\n", "line 1.*thousands"),
        (b"the 52.000\nof 12\n", "line 1.*thousands"),
        (b"word,count\nof,12\nthe,1.200\n", "line 3.*thousands"),
        (b"the 52 000\nof 12\na 7\n", "line 1.*thousands"),
        (b"the\t50\nof\t12\nTotal\t62\n", "line 3.*total"),
        (b"TOTAL: 900\nthe 50\nof 12\n", "line 1.*total"),
        (b"der;50\ndie;12\ndas;8\nSumme;70\n", "line 4.*total"),
        (b"the,52000,det\nof,12,det\na,7,det\n", "unclear which"),
        (b"the -5\nof 12\n", "line 1"),
        (b"the 5\n12\nof 3\n", "line 2"),
        (b"the\t5\nof\t3\na\tmany\n", "line 3"),
        (b"word,count\n", "line 1"),
        (b"the\nof\n", "line"),
        (b"\n", "no counts"),
    ],
)
def test_doubtful_counts_are_refused(tmp_path, data, cause):
    with pytest.raises(abtt.InputError, match=cause):
        counts_in(tmp_path, data, b"the")


@pytest.mark.parametrize(
    "text",
    [
        " a, b, 1.5\nc, d, 2\n",
        "1.5\ta\tb\n2\tc\td\n",
        "word1,word2,score\na,b,1.5,\nc,d,2,\n",
        "My pairs;;\nword1;word2;score\na;b;1,5\nc;d;2\n",
        '"word1"\t"word2"\t"score"\n"1"\t"a"\t"b"\t1.5\n"2"\t"c"\t"d"\t2\n',
    ],
)
def test_pairs(tmp_path, text, caplog):
    (tmp_path / "pairs").write_text(text)
    assert read_pairs(tmp_path / "pairs", "pairs") == [("a", "b", 1.5), ("c", "d", 2)]
    assert ("taken for a title" in caplog.text) == text.startswith("My")


def test_pairs_with_no_score_are_left_out(tmp_path):
    (tmp_path / "pairs").write_text("word1,word2,score\na,b,1.5\nc,d,\ne,f,NA\ng,h,2\n")
    assert read_pairs(tmp_path / "pairs", "pairs") == [("a", "b", 1.5), ("g", "h", 2)]
