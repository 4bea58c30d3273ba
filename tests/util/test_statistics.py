import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tokexp.util import statistics

# Each draws the tokens saved in documents of given lengths. Its true saving is known by construction.
POPULATIONS = {
    "alike": (lambda rng, lengths: rng.binomial(lengths, 0.3), 0.3),
    "each its own rate": (lambda rng, lengths: rng.binomial(lengths, rng.beta(2, 6, len(lengths))), 0.25),
    "no difference": (lambda rng, lengths: rng.poisson(lengths * 0.1) - rng.poisson(lengths * 0.1), 0.0),
}


def skewed_lengths(rng, size):
    return np.ceil(rng.lognormal(3.5, 0.8, size)).astype(int)


@pytest.mark.parametrize(("population", "size"), [("alike", 30), ("each its own rate", 80)])
def test_the_interval_covers_the_truth_95_times_in_100(population, size):
    (draw, truth), rng, covered = POPULATIONS[population], np.random.default_rng(0), 0
    for seed in range(600):
        lengths = skewed_lengths(rng, size)
        _, low, high = statistics.ratio_interval(draw(rng, lengths), lengths, seed=seed)
        covered += low <= truth <= high
    assert 0.925 <= covered / 600 <= 0.975  # three standard errors of the simulation


def test_equally_good_tokenizers_are_called_different_5_times_in_100_even_across_a_table():
    (draw, _), rng = POPULATIONS["no difference"], np.random.default_rng(0)
    p = np.array([statistics.paired_p_value(draw(rng, skewed_lengths(rng, 60))) for _ in range(2400)])
    assert 0.035 < np.mean(p < 0.05) < 0.065
    tables = p.reshape(-1, 8)
    assert np.mean([(table < 0.05).any() for table in tables]) > 0.25
    assert np.mean([(statistics.holm(table) < 0.05).any() for table in tables]) < 0.08


def test_a_large_sample_gets_scipys_paired_bca_interval():
    rng = np.random.default_rng(1)
    lengths = skewed_lengths(rng, 1500)
    saved = POPULATIONS["each its own rate"][0](rng, lengths)
    expected = stats.bootstrap(
        (saved, lengths), lambda a, b, axis: a.sum(axis) / b.sum(axis), paired=True, n_resamples=3000, rng=rng
    ).confidence_interval
    found = statistics.ratio_interval(saved, lengths)
    assert found.value == saved.sum() / lengths.sum()
    assert found[1:] == pytest.approx(expected, abs=0.06 * (expected.high - expected.low))


def test_the_seed_fixes_the_interval():
    lengths = skewed_lengths(np.random.default_rng(2), 40)
    first, again, other = (statistics.ratio_interval(lengths % 7, lengths, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_too_few_documents_get_neither_interval_nor_test():
    value, low, high = statistics.ratio_interval(range(29), [28] * 29)
    assert value == 0.5
    assert np.isnan([low, high, statistics.paired_p_value(range(29))]).all()


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(0, 200)), min_size=30, max_size=40))
def test_any_counts_give_a_finite_interval_around_the_value(pairs):
    saved, lengths = zip(*pairs, (0, 1), strict=True)
    value, low, high = statistics.ratio_interval(saved, lengths)
    assert -math.inf < low <= value <= high < math.inf
    assert 0 <= statistics.paired_p_value(saved) <= 1


def test_the_p_value_is_the_paired_t_tests():
    before, after = np.random.default_rng(3).poisson([[40], [39]], (2, 50))
    assert statistics.paired_p_value(before - after) == pytest.approx(stats.ttest_rel(before, after).pvalue)


@pytest.mark.parametrize("differing", [[], [9], [1, 1, 1, 1], [3, -1, 2, 5, -2, 1]])
def test_a_few_differing_documents_get_the_exact_sign_flip_test(differing):
    sums = [abs(np.dot(signs, differing)) for signs in product([1, -1], repeat=len(differing))]
    expected = np.mean(np.array(sums) >= abs(sum(differing)))
    assert statistics.paired_p_value(differing + [0] * 100) == pytest.approx(expected)


def test_one_difference_in_every_document_is_significant():
    assert statistics.paired_p_value([2] * 30) == 2 / 2**30


def test_holm_by_hand():
    adjusted = statistics.holm([0.01, np.nan, 0.04, 0.03, 0.005])
    assert adjusted == pytest.approx([0.03, np.nan, 0.06, 0.06, 0.02], nan_ok=True)
    assert statistics.holm([0.6, 0.7]).tolist() == [1, 1]


def test_clopper_pearson_by_its_closed_forms():
    assert statistics.rate_interval(1000, 1000) == pytest.approx((1, 0.025 ** (1 / 1000), 1))
    assert statistics.rate_interval(7, 10)[1:] == pytest.approx(
        stats.beta.ppf([0.025, 0.975], [7, 8], [4, 3])
    )


def test_timings_are_paired_so_that_a_slow_round_cancels():
    assert statistics.timing_ratio([3, 30, 6], [1, 10, 2]) == pytest.approx((3, 3, 3))
    margin = 4.3027 * math.log(2) / math.sqrt(3)  # Student's t for two degrees of freedom
    expected = (2, 2 / math.exp(margin), 2 * math.exp(margin))
    assert statistics.timing_ratio([1, 2, 4], [1, 1, 1]) == pytest.approx(expected, rel=1e-3)


def test_renyi_efficiency_by_hand():
    assert statistics.renyi_efficiency([5, 5, 5, 5], 16) == pytest.approx(0.5)
    assert statistics.renyi_efficiency([3, 0, 1], 2) == pytest.approx(math.log2(0.75**2.5 + 0.25**2.5) / -1.5)
