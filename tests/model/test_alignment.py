from hypothesis import given
from support import texts
from tiny_models import base, chained, extended

from tokexp import examples
from tokexp.model.alignment import aligned_spans


def spans(tok, text, other, other_text=None):
    found = aligned_spans(tok, tok.encode(text), other, other.encode(other_text or text))
    return [(list(ours), list(theirs)) for ours, theirs in found]


def test_tokens_that_overlap_share_a_span():
    # a|bc|d against ab|c|d
    assert spans(examples.toy([("b", "c")]), "abcd", examples.toy([("a", "b")])) == [
        ([0, 1], [0, 1]),
        ([2], [2]),
    ]


def test_text_that_only_one_side_has_joins_a_neighbour():
    plain = examples.toy([])
    assert spans(plain, "ab", plain, " ab") == [([0], [0, 1]), ([1], [2])]


@given(texts)
def test_each_pair_of_spans_spells_the_same_bytes_and_they_cover_the_text(text):
    text += " καλή μέρα xyz"
    for new in extended(), chained():
        ids, old_ids = new.encode(text), base().encode(text)
        found = aligned_spans(new, ids, base(), old_ids)
        ours = [b"".join(new.token_bytes(ids[at]) for at in span) for span, _ in found]
        assert ours == [b"".join(base().token_bytes(old_ids[at]) for at in span) for _, span in found]
        assert b"".join(ours) == text.encode()
