"""Intervals and tests. docs/statistics.md gives the reasons for each choice."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy  # `scipy.stats` loads on first use. That takes over half a second, so `compare` does without it.
from numpy.typing import ArrayLike, NDArray
from scipy import special

if TYPE_CHECKING:
    import pandas as pd

CONFIDENCE = 0.95
MIN_DOCUMENTS = 30
FEW_DIFFER = 13  # up to this many documents that differ, all 8,192 sign patterns can be tried

_DRAWS = 40_000_000  # documents drawn for one interval, as far as the bounds on resamples allow
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 399, 1_999
_DRAWS_AT_ONCE = 200_000

Floats = NDArray[np.float64]


class Estimate(NamedTuple):
    """A value and its 95% interval. The ends are NaN where the data are too few to give one."""

    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def paired(
    name: str, differences: ArrayLike | None, baseline: ArrayLike, *, seed: int = 0
) -> dict[str, float]:
    """A table row's columns for sum(differences) / sum(baseline), where each has one entry per document.

    They are `name`, `name_low`, `name_high` and `p_value`, and the two that `with_significance` fills in.
    The baseline's own row has None for its differences.
    """
    change, p_value = Estimate(0.0, 0.0, 0.0), np.nan
    if differences is not None:
        change, p_value = ratio_interval(differences, baseline, seed=seed), paired_p_value(differences)
    return change.columns(name) | {"p_value": p_value, "p_holm": np.nan, "significant": False}


def with_significance(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A table of `paired` rows, with `p_holm` and `significant` corrected for the number of its tests."""
    adjusted = holm(table["p_value"])
    # Where a few documents carry the whole difference, the interval is more conservative than the test.
    excludes_zero = table[f"{name}_low"] * table[f"{name}_high"] > 0
    return table.assign(p_holm=adjusted, significant=(adjusted < 1 - CONFIDENCE) & excludes_zero)


def ratio_interval(numerators: ArrayLike, denominators: ArrayLike, *, seed: int = 0) -> Estimate:
    """sum(numerators) / sum(denominators), with a symmetric bootstrap-t interval over their paired entries.

    Each entry is one document. Under MIN_DOCUMENTS there is no interval, and the caller should say so.
    """
    top, bottom = np.asarray(numerators, dtype=np.float64), np.asarray(denominators, dtype=np.float64)
    if not bottom.any():
        return Estimate(np.nan, np.nan, np.nan)
    value, error = map(float, _ratio_and_error(top, bottom))
    if len(top) < MIN_DOCUMENTS:
        return Estimate(value, np.nan, np.nan)
    margin = error * _critical_value(top, bottom, value, seed) if error else 0.0
    return Estimate(value, value - margin, value + margin)


def _ratio_and_error(top: Floats, bottom: Floats) -> tuple[Floats, Floats]:
    """Along the last axis, the ratio of sums and its standard error by the delta method."""
    total = bottom.sum(-1)
    ratio = top.sum(-1) / total
    residuals = top - ratio[..., None] * bottom
    return ratio, np.sqrt(np.einsum("...i,...i", residuals, residuals)) / total


def _critical_value(top: Floats, bottom: Floats, value: float, seed: int) -> float:
    """How many standard errors a resample's ratio stays within, 95 times in 100; never under Student's."""

    def distance(drawn: NDArray[np.intp]) -> Floats:
        ratio, error = _ratio_and_error(top[drawn], bottom[drawn])
        # A resample of documents that all have one ratio has no error to measure a distance in.
        return np.where(error > 1e-12 * abs(ratio), abs(ratio - value) / error, 0.0)

    n, random = len(top), np.random.default_rng(seed)
    resamples = int(np.clip(_DRAWS // n, _FEWEST_RESAMPLES, _MOST_RESAMPLES))
    batch = max(1, _DRAWS_AT_ONCE // n)
    sizes = [min(batch, resamples - done) for done in range(0, resamples, batch)]
    with np.errstate(divide="ignore", invalid="ignore"):
        distances = np.concatenate([distance(random.integers(0, n, (size, n))) for size in sizes])
    return float(max(np.quantile(distances, CONFIDENCE), _student(n)))


def _student(n: int) -> float:
    return special.stdtrit(n - 1, (1 + CONFIDENCE) / 2)


def paired_p_value(differences: ArrayLike) -> float:
    """The two-sided p-value for "the documents' differences sum to zero". NaN under MIN_DOCUMENTS.

    It is the paired t-test's, unless so few documents differ that the exact sign-flip test is feasible.
    """
    values = np.asarray(differences, dtype=np.float64)
    differing = values[values != 0]
    if len(values) < MIN_DOCUMENTS:
        return np.nan
    if len(differing) < 2:
        return 1.0
    if len(differing) <= FEW_DIFFER:
        exact = scipy.stats.permutation_test(
            (differing,), np.sum, permutation_type="samples", n_resamples=np.inf
        )
        return float(exact.pvalue)
    if np.ptp(values) == 0:  # t is undefined; two of the sign patterns are as extreme as this one
        return 2.0 ** (1 - len(values))
    t = values.mean() / np.sqrt(values.var(ddof=1) / len(values))
    return float(2 * special.stdtr(len(values) - 1, -abs(t)))


def holm(p_values: ArrayLike) -> Floats:
    """Holm's adjustment of a family of p-values. A NaN is no test: it stays, and does not count."""
    adjusted = np.array(p_values, dtype=np.float64)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def timing_ratio(seconds: ArrayLike, reference_seconds: ArrayLike) -> Estimate:
    """How many times longer `seconds` are than the timings taken in turn with them.

    It is the geometric mean of the rounds' ratios, with Student's interval on their logarithms. Pairing by
    round cancels the machine's slow drifts.
    """
    logs = np.log(np.asarray(seconds, dtype=np.float64) / np.asarray(reference_seconds, dtype=np.float64))
    margin = _student(len(logs)) * scipy.stats.sem(logs) if len(logs) > 1 else np.nan
    return Estimate(*np.exp(logs.mean() + np.array([0, -margin, margin])).tolist())


def rate_interval(successes: int, trials: int) -> Estimate:
    """A share with its exact (Clopper-Pearson) interval."""
    low, high = scipy.stats.binomtest(successes, trials).proportion_ci(CONFIDENCE, method="exact")
    return Estimate(successes / trials, float(low), float(high))


def renyi_efficiency(counts: ArrayLike, vocabulary_size: int, order: float = 2.5) -> float:
    """The Rényi entropy of token frequencies, as a share of the most that the vocabulary allows."""
    frequencies = np.asarray(counts, dtype=np.float64)
    if not frequencies.any() or vocabulary_size < 2:
        return np.nan
    entropy = np.log(np.sum((frequencies / frequencies.sum()) ** order)) / (1 - order)
    return float(entropy / np.log(vocabulary_size))
