import os
from unittest import mock

import pytest
import tiny_models as tiny
from tiny_models import NEW_TEXT, OLD_TEXT, base, chained, extended, pruned, torch

import tokexp
from tokexp import TokexpError, TokexpWarning, bits_per_byte, resize_embeddings
from tokexp.model.fit import distill, run, student, trainer

pytestmark = pytest.mark.filterwarnings("ignore:init='.*' unties")
TEXT = NEW_TEXT + OLD_TEXT
NEW_IDS = list(range(268, 298))


def distilled(model, new, **options):
    defaults = {"init": "distill", "corpus": TEXT, "effort": 1 if options.get("init") == "fit" else 0.25}
    return resize_embeddings(model, base(), new, **defaults | options)


@pytest.fixture(autouse=True)
def small_and_exact(monkeypatch):
    """Tiny models need few steps. Without bfloat16 products, every machine runs the same arithmetic."""
    monkeypatch.setattr(distill, "_HEAD_STEPS", 30)
    monkeypatch.setattr(trainer, "_DRAWN", 256)
    monkeypatch.setattr(student, "has_fast_bfloat16", lambda: False)


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        *((kind, torch.float32, {}) for kind in ("llama", "phi", "granite", "gpt2")),
        ("llama", torch.float16, {}),
        ("llama", torch.float32, {"keep_tied": True, "effort": 1}),
        ("gemma2", torch.bfloat16, {"keep_tied": True}),
        ("llama", torch.float32, {"init": "fit"}),
        ("granite", torch.bfloat16, {"init": "fit"}),
    ],
)
def test_it_beats_pieces_by_the_new_rows_alone_and_survives_a_reload(kind, dtype, options, tmp_path):
    new = chained()
    pieces = resize_embeddings(tiny.model(kind, vocab_size=320).to(dtype), base(), new)
    with torch.no_grad():
        model = distilled(tiny.model(kind, vocab_size=320).to(dtype).train(), new, **options)
    assert model.training and all(each.grad is None and each.requires_grad for each in model.parameters())
    assert bits_per_byte(model, new, NEW_TEXT).value < 0.8 * bits_per_byte(pieces, new, NEW_TEXT).value
    # Sixteen random dimensions cannot fully tell the two languages apart.
    assert bits_per_byte(model, new, OLD_TEXT).value < 1.08 * bits_per_byte(pieces, new, OLD_TEXT).value

    expected, rows = {name: each.clone() for name, each in pieces.state_dict().items()}, slice(265, len(new))
    for name, tensor in model.state_dict().items():
        if tensor.shape == model.lm_head.weight.shape:
            expected[name][rows] = tensor[rows]
    model.tie_weights()
    model.save_pretrained(tmp_path)
    for each in model, tiny.auto_class(kind).from_pretrained(tmp_path):
        torch.testing.assert_close(each.state_dict(), expected, atol=0, rtol=0)
        assert (each.lm_head.weight is each.get_input_embeddings().weight) == ("keep_tied" in options)


def test_a_corpus_means_distill_and_a_list_of_terms_stays_tied_without_one():
    by_default = resize_embeddings(tiny.model(), base(), extended(), corpus=TEXT, effort=0.05)
    assert tiny.snapshot(by_default) == tiny.snapshot(distilled(tiny.model(), extended(), effort=0.05))
    terms = tokexp.add_words(base(), ["lane", "dog"])
    model, pieces = (
        distilled(tiny.model(), terms, corpus=None),
        resize_embeddings(tiny.model(), base(), terms),
    )
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert not torch.equal(model.lm_head.weight, pieces.lm_head.weight)


@pytest.mark.parametrize("keep_tied", [False, True])
def test_products_in_bfloat16_leave_a_float32_model_and_the_process_as_they_were(monkeypatch, keep_tied):
    monkeypatch.setattr(student, "has_fast_bfloat16", lambda: True)
    model, environment = tiny.model(), dict(os.environ)
    body = dict(model.model.layers.named_parameters())
    distilled(model, extended(), keep_tied=keep_tied, effort=0.3)
    assert dict(os.environ) == environment
    assert all(each is body[name] for name, each in model.model.layers.named_parameters())
    assert torch.equal(model.lm_head.weight[:268], tiny.model().lm_head.weight)
    pieces = resize_embeddings(tiny.model(), base(), extended())
    after, before = (bits_per_byte(each, extended(), NEW_TEXT).value for each in (model, pieces))
    assert after < 0.8 * before


def test_more_effort_scores_better():
    models = [
        distilled(tiny.model(), extended(), corpus=NEW_TEXT * 5, effort=effort) for effort in (0.005, 0.3)
    ]
    little, more = (bits_per_byte(model, extended(), NEW_TEXT).value for model in models)
    assert more < 0.95 * little


def test_it_is_repeatable_and_leaves_the_global_generator_alone():
    first, second = tiny.model(), tiny.model()
    state = torch.get_rng_state()
    with pytest.warns(TokexpWarning, match=f"adds {298 * 16:,} parameters.*keep_tied=True"):
        distilled(first, extended(), corpus=iter(TEXT), effort=0.1)
    assert torch.equal(state, torch.get_rng_state())
    assert tiny.snapshot(first) == tiny.snapshot(distilled(second, extended(), effort=0.1))


@pytest.mark.parametrize(("keep_tied", "killed_at"), [(False, 2), (True, 45), (False, 90)])
def test_a_killed_run_leaves_the_model_alone_and_resumes_to_the_same_rows(
    monkeypatch, tmp_path, keep_tied, killed_at
):
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_SAVES", 0)
    options, model, save = {"effort": 0.25, "keep_tied": keep_tied}, tiny.model(), run.Run.save
    before, saved = tiny.snapshot(model), []

    def save_until_killed(self):
        if self.step == killed_at and killed_at not in saved:
            saved.append(killed_at)
            raise KeyboardInterrupt
        saved.append(self.step)
        save(self)

    with mock.patch.object(run.Run, "save", save_until_killed):
        with pytest.raises(KeyboardInterrupt):
            distilled(model, extended(), checkpoints=tmp_path, **options)
        assert tiny.snapshot(model) == before
        distilled(model, extended(), checkpoints=tmp_path, **options)
    assert saved[killed_at + 1] == killed_at  # No finished step ran again.
    assert tiny.snapshot(model) == tiny.snapshot(distilled(tiny.model(), extended(), **options))


def test_a_checkpoint_of_other_inputs_is_refused(tmp_path):
    options = {"effort": 0.01, "checkpoints": tmp_path}
    distilled(tiny.model(), extended(), **options)
    other = tiny.model()
    other.model.norm.weight.data += 1
    for model, changed in (
        (other, {}),
        (tiny.model(), {"effort": 0.02}),
        (tiny.model(), {"corpus": NEW_TEXT[1:]}),
    ):
        with pytest.raises(TokexpError, match="is of another model"):
            distilled(model, extended(), **options | changed)
    (tmp_path / run.CHECKPOINT).write_bytes(b"cut short")
    with pytest.raises(TokexpError, match="Delete it"):
        distilled(tiny.model(), extended(), **options)


def test_small_cases():
    for init in "fit", "distill":
        model = distilled(tiny.model(), pruned(), init=init, corpus=OLD_TEXT)
        assert torch.equal(
            model.lm_head.weight, resize_embeddings(tiny.model(), base(), pruned()).lm_head.weight
        )
        model = distilled(tiny.model("phi"), tokexp.extend(base(), ["ab ab ab"], 1), init=init, corpus=["ab"])
        assert all(each.isfinite().all() for each in model.parameters())


def test_refusals():
    broken = tiny.model()
    broken.model.layers[0].mlp.up_proj.weight.data[0] = torch.nan
    with torch.inference_mode():
        untrainable = tiny.model()
    for model, options, message in [
        (tiny.model("bert").bert, {"init": "fit"}, "has none"),
        (tiny.model(), {"init": "fit", "corpus": None}, "needs a corpus"),
        (tiny.model(), {"init": "fit", "keep_tied": True}, "always unties"),
        (tiny.model(), {"init": "fit", "effort": 2}, "no effect"),
        (tiny.model(), {"corpus": OLD_TEXT}, "none of the 30 new tokens"),
        *((tiny.model(), {"effort": bad}, "effort must be") for bad in (0, "2", True, float("nan"))),
        (tiny.model(), {"keep_tied": "yes"}, "True or False"),
        (tiny.model(), {"checkpoints": 3}, "folder's path"),
        (broken, {}, "not finite"),
        (untrainable, {}, "inference_mode"),
    ]:
        with pytest.raises(TokexpError, match=message):
            distilled(model, extended(), **options)
        assert len(model.get_input_embeddings().weight) == 268


def test_tied_rows_are_predicted_mostly_in_their_own_language():
    model = distilled(tiny.model("llama"), extended(), keep_tied=True)
    logits = tiny.logits(model, [267, *extended().encode("a lane that the dog ran to, with ten cats")])
    greek = tiny.logits(model, [267, *extended().encode(NEW_TEXT[4])])
    old, new = (each.softmax(-1)[1:, NEW_IDS].sum(-1).mean() for each in (logits, greek))
    assert old < 0.7 * new


def test_a_part_that_all_of_the_heads_rows_share_changes_nothing():
    """It adds one number to all of a state's logits. GPT-2 has a large one."""
    plain, shifted = tiny.model("phi"), tiny.model("phi")
    shifted.lm_head.weight.data += torch.linspace(-8, 8, 16)
    for model in plain, shifted:
        distilled(model, extended())
    for text in OLD_TEXT, NEW_TEXT:
        expected = bits_per_byte(plain, extended(), text).value
        assert bits_per_byte(shifted, extended(), text).value == pytest.approx(expected, rel=0.01)


def test_input_rows_stay_about_as_long_as_the_old_ones():
    lengths = distilled(tiny.model("llama"), extended()).get_input_embeddings().weight.norm(dim=1)
    assert lengths[NEW_IDS].max() < 1.3 * lengths[:268].median()
