from hypothesis import given
from hypothesis import strategies as st

from tokexp.merges import every_split


def test_ties_go_to_the_longer_result_and_then_the_older_left_part():
    vocab = {"a": 0, "aa": 1, "aaa": 2, "ab": 3}
    assert every_split(vocab, [0, 5, 5, 1]).tolist() == [[0, 1, 2, 5], [1, 0, 2, 5], [0, 0, 1, 5]]


@given(st.lists(st.text("a\0😀", max_size=5), unique=True))
def test_each_pair_of_tokens_that_spells_a_third_is_a_merge(tokens):
    vocab = {token: 2 * index for index, token in enumerate(tokens)}
    pairs = [(left, right) for left in vocab for right in vocab if left and right and left + right in vocab]
    expected = [[vocab[left], vocab[right], *[vocab[left + right]] * 2] for left, right in pairs]
    assert sorted(every_split(vocab, range(2 * len(tokens))).tolist()) == sorted(expected)
