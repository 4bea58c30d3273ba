import math
from functools import partial

import numpy as np
import pytest
import tiny_models as tiny
from scipy import stats
from tiny_models import NEW_TEXT, OLD_TEXT, base, extended, torch

from tokexp import TokexpError, compare_models, resize_embeddings
from tokexp.model import comparison
from tokexp.model.runner import runner_for

MIXED = OLD_TEXT[:20] + NEW_TEXT[:20]


def own_bits(model, tok, text):
    """transformers' loss on a text."""
    ids = torch.tensor([[267, *tok.encode(text)]])
    return model(input_ids=ids, labels=ids).loss.item() * (ids.shape[1] - 1) / math.log(2)


def test_the_paired_interval_shows_a_change_that_the_unpaired_ones_hide():
    first, second = tiny.model(), tiny.model()
    second.model.norm.weight.data *= 1.005
    corpus = [text[:30] for text in MIXED]
    result = compare_models(
        {"a": (first, base()), "b": (second, base())}, {"mixed": iter(corpus)}, generate_tokens=2
    )
    a, b = result.table.to_dict("records")
    old, new = (np.array([own_bits(model, base(), text) for text in corpus]) for model in (first, second))
    assert b["bits_per_byte"] == pytest.approx(new.sum() / len("".join(corpus).encode()), rel=1e-5)
    assert b["change"] == pytest.approx(new.sum() / old.sum() - 1, rel=1e-3)
    assert math.log(b["p_value"]) == pytest.approx(math.log(stats.ttest_rel(new, old).pvalue), rel=1e-2)
    expected = stats.bootstrap(
        (new, old), lambda x, y: x.sum() / y.sum() - 1, paired=True, vectorized=False, rng=0, n_resamples=999
    ).confidence_interval
    assert b["change_high"] - b["change_low"] == pytest.approx(expected.high - expected.low, rel=0.25)
    assert a["bits_per_byte_low"] < b["bits_per_byte"] < a["bits_per_byte_high"]
    assert b["change_low"] > 0 and b["significant"] and not a["significant"] and a["change"] == 0
    assert result.documents["mixed"]["b"].tolist() == pytest.approx(new, rel=1e-5)
    assert a["speedup"] == 1 and b["bytes_per_second"] == pytest.approx(a["bytes_per_second"] * b["speedup"])


def test_speed_from_hand_worked_timings(monkeypatch):
    """The second model takes twice as long for a token, but needs one where the first needs one a byte."""
    grown = resize_embeddings(tiny.model(), base(), extended())
    word = max((extended().decode([index]) for index in extended().encode(NEW_TEXT[4])), key=len)
    size = len(word.encode())
    assert size > 2
    ticks = iter(np.cumsum([0, 99, 0, 99] + [0, 1, 0, 2] * 5))
    timer = partial(comparison.seconds_per_token, clock=lambda: next(ticks))
    monkeypatch.setattr(comparison, "seconds_per_token", timer)
    pairs = {"base": (tiny.model(), base()), "new": (grown, extended())}
    table = compare_models(pairs, {"el": [word]}, generate_tokens=4).table
    assert table["bytes_per_second"].tolist() == pytest.approx([4, 2 * size])
    assert table["speedup"].tolist() == pytest.approx([1, size / 2])


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_timed_generation_is_cut_short_by_nothing_but_the_context(kind):
    model = tiny.model(kind)
    model.generation_config.eos_token_id = model.generate(torch.tensor([[267]]), max_new_tokens=1)[
        0, 1
    ].item()
    model.generation_config.max_new_tokens = 2
    assert runner_for(model, base()).work(70, []) == (63 if kind == "gpt2" else 70)


def test_views_and_notes():
    pairs = {"<b>$a$": (tiny.model(), base()), "same": (tiny.model(), base())}
    result = compare_models(pairs, {"few": OLD_TEXT[:3], "many": OLD_TEXT}, generate_tokens=0)
    assert result.table["change"].tolist() == [0] * 4 and not result.table["significant"].any()
    assert result.table["bytes_per_second"].isna().all() and "per second" not in repr(result)
    assert len(result.notes) == 1 and "few has fewer than 30" in repr(result)
    assert "<b>$a$" not in result._repr_html_() and "&lt;b&gt;$a$" in result._repr_html_()
    pytest.importorskip("matplotlib")
    assert [label.get_text() for label in result.plot().get_yticklabels()] == ["few", "many"]


def test_refusals():
    good = {"a": (tiny.model(), base())}
    for models, corpora, options, message in [
        ([good["a"]], {"x": OLD_TEXT}, {}, "models must be a dict"),
        (good, OLD_TEXT, {}, "corpora must be a dict"),
        ({"a": tiny.model()}, {"x": OLD_TEXT}, {}, "a model and its tokenizer"),
        (good | {"b": (tiny.model(), extended())}, {"x": OLD_TEXT}, {}, r"models\['b'\].*too few"),
        ({"a": good["a"][::-1]}, {"x": OLD_TEXT}, {}, "must be a transformers model"),
        (good | {"b": (tiny.model("bert"), base())}, {"x": OLD_TEXT}, {}, "a is causal, b is masked"),
        (good, {"x": []}, {}, r"corpora\['x'\]"),
        (good, {"x": OLD_TEXT}, {"generate_tokens": -1}, "generate_tokens"),
    ]:
        with pytest.raises(TokexpError, match=message):
            compare_models(models, corpora, **options)
    with pytest.raises(TokexpError, match="needs two models"):
        compare_models(good, {"x": ["a"]}, generate_tokens=0).plot()


def test_an_interval_stays_within_the_documents_own_changes():
    """One document carries nearly all of this change."""
    first, second = tiny.model(), resize_embeddings(tiny.model(), base(), extended())
    corpus = [*OLD_TEXT[:31], NEW_TEXT[0]]
    models = {"a": (first, base()), "b": (second, extended())}
    row = compare_models(models, {"text": corpus}, generate_tokens=0).table.iloc[1]
    changes = [own_bits(second, extended(), text) / own_bits(first, base(), text) - 1 for text in corpus]
    assert (
        min(changes) - 1e-4 <= row["change_low"] < row["change"] < row["change_high"] <= max(changes) + 1e-4
    )
