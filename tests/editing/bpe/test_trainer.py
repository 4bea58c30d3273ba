from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokexp import TokenBatch
from tokexp.editing.bpe.trainer import learn, learn_slowly

TOKENS = ["a", "b", "c", "dd"]


def run(trainer, words, allowed=lambda token: True, limit=None):
    batch = TokenBatch.from_lists([word for word, _ in words])
    weights = np.array([weight for _, weight in words], dtype=np.float64)
    return [
        (step.left, step.right, step.seen) for step in islice(trainer(batch, weights, TOKENS, allowed), limit)
    ]


@pytest.mark.parametrize("trainer", [learn, learn_slowly])
class TestWorkedByHand:
    def test_counts_follow_each_merge(self, trainer):
        # abc x3, ab x2, bc x1: ab (5) beats bc (4) and takes three of its places.
        words = [([0, 1, 2], 3), ([0, 1], 2), ([1, 2], 1)]
        assert run(trainer, words) == [("a", "b", 5), ("ab", "c", 3), ("b", "c", 1)]

    def test_a_run_merges_from_the_left(self, trainer):
        assert run(trainer, [([0] * 5, 1)]) == [("a", "a", 4), ("aa", "a", 1), ("aa", "aaa", 1)]

    def test_a_tie_goes_to_the_shorter_token(self, trainer):
        assert run(trainer, [([0, 3], 2), ([2, 1], 2)], limit=1) == [("c", "b", 2)]

    def test_a_refused_pair_leaves_its_symbols_to_others(self, trainer):
        words = [([0, 1, 2], 3), ([0, 1], 2)]
        assert run(trainer, words, lambda token: token != "ab") == [("b", "c", 3), ("a", "bc", 3)]

    def test_nothing_to_merge(self, trainer):
        assert run(trainer, []) == run(trainer, [([], 1), ([2], 4)]) == []


@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 3), max_size=14), st.sampled_from([0.25, 1, 2, 7])), max_size=12
    ),
    st.sets(st.text("abc", min_size=2, max_size=3)),
)
def test_the_kernel_equals_its_twin(words, refused):
    def allowed(token):
        return token not in refused

    assert run(learn, words, allowed) == run(learn_slowly, words, allowed)


def test_fractions_leave_no_residue_that_looks_like_a_pair():
    words = [([0, 1, 2], weight) for weight in (0.1, 0.2, 0.3, 1e-3)] + [([0, 1], 0.7)]
    assert [step[:2] for step in run(learn, words)] == [("a", "b"), ("ab", "c")]
