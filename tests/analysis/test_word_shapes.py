import pandas as pd
import pytest
from support import byte_bpe

import tokexp
from tokexp import TokexpError, TokexpWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*too few")

# In mid-sentence: " un" "do", " un" "d" "i" "d" and " do".
TOK = byte_bpe(["Ġ u", "Ġu n", "d o", "Ġ do"])
WORDS = {"undo": "un+do", "undid": "un+did", "do": "do"}


def row(corpus=("do",), **options):
    return tokexp.compare({"a": TOK}, {"text": list(corpus)}, **options).table.iloc[0]


def test_the_share_of_words_that_stay_whole():
    assert row(["do, undo (do) 42", "undid"])["whole_word_share"] == 2 / 4
    assert "morpheme_f1" not in row()


@pytest.mark.parametrize(
    "table",
    [
        WORDS,
        {"text": WORDS},
        {word: given.split("+") for word, given in WORDS.items()},
        pd.DataFrame(WORDS.items()),
        ["un @@do", "un|did", "do"],
        [["un", "do"], ["un", "did"], ["do"]],
    ],
)
def test_boundaries_worked_by_hand(table):
    """The tokens make four cuts, of which two are the two between morphemes."""
    found = row(morphemes=table)
    assert (found["morpheme_precision"], found["morpheme_recall"], found["morpheme_f1"]) == (2 / 4, 1, 2 / 3)


def test_a_file_with_words_that_their_morphemes_do_not_spell(tmp_path):
    (path := tmp_path / "words.txt").write_bytes(
        "\ufeffundo\tun @@do\r\n\r\nhappiness\thappy @@ness\r\n".encode()
    )
    with pytest.warns(TokexpWarning, match="left out 1 of 2"):
        assert row(morphemes=path)["morpheme_f1"] == 1


def test_a_table_without_boundaries_is_refused():
    with pytest.raises(TokexpError, match="several morphemes"):
        row(morphemes=["undo", "do"])
    with pytest.raises(TokexpError, match="segmented words"):
        row(morphemes={"undo": 2})
