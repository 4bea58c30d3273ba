from unittest import mock

import numpy as np
import pytest
import tiny_models as tiny
from tiny_models import NEW_TEXT, OLD_TEXT, base, chained, extended, pruned, torch

import tokexp
from tokexp import TokexpError, TokexpWarning, bits_per_byte, resize_embeddings
from tokexp.model.fit import course, distill, inputs, reader, restraint, sample, states
from tokexp.model.rows import RowPlan, plan_rows

pytestmark = pytest.mark.filterwarnings("ignore:init='.*' unties")
NEW_IDS = list(range(268, 298))


def distilled(model, new, **options):
    options = {"corpus": NEW_TEXT + OLD_TEXT} | options
    return resize_embeddings(model, base(), new, init="distill", **options)


@pytest.fixture(autouse=True)
def small_and_exact(monkeypatch):
    """Tiny models need few steps. Without bfloat16 products, every machine runs the same arithmetic."""
    monkeypatch.setattr(distill, "_HEAD_STEPS", 30)
    monkeypatch.setattr(course, "_DRAWN_STATES", 256)
    monkeypatch.setattr(inputs, "_MOST_EPOCHS", 2)
    monkeypatch.setattr(reader, "has_fast_bfloat16", lambda: False)


@pytest.mark.parametrize(
    ("kind", "dtype", "keep_tied"),
    [
        *((kind, torch.float32, False) for kind in ("llama", "phi", "gemma2", "granite", "gpt2")),
        ("llama", torch.bfloat16, False),
        ("llama", torch.float16, False),
        ("llama", torch.float32, True),
        ("gemma2", torch.bfloat16, True),
    ],
)
def test_it_beats_pieces_by_the_new_rows_alone_and_survives_a_reload(kind, dtype, keep_tied, tmp_path):
    new = chained()
    pieces = resize_embeddings(tiny.model(kind, vocab_size=320).to(dtype), base(), new)
    with torch.no_grad():
        model = distilled(tiny.model(kind, vocab_size=320).to(dtype).train(), new, keep_tied=keep_tied)
    assert model.training and all(each.grad is None and each.requires_grad for each in model.parameters())
    assert bits_per_byte(model, new, NEW_TEXT).value < 0.7 * bits_per_byte(pieces, new, NEW_TEXT).value
    assert bits_per_byte(model, new, OLD_TEXT).value < 1.02 * bits_per_byte(pieces, new, OLD_TEXT).value

    expected, rows = {name: each.clone() for name, each in pieces.state_dict().items()}, slice(265, len(new))
    for name, tensor in model.state_dict().items():
        if tensor.shape == model.lm_head.weight.shape:
            assert not torch.equal(expected[name][rows], tensor[rows])
            expected[name][rows] = tensor[rows]
    model.tie_weights()
    model.save_pretrained(tmp_path)
    for each in model, tiny.auto_class(kind).from_pretrained(tmp_path):
        torch.testing.assert_close(each.state_dict(), expected, atol=0, rtol=0)
        assert (each.lm_head.weight is each.get_input_embeddings().weight) == keep_tied


@pytest.mark.parametrize("keep_tied", [False, True])
def test_products_in_bfloat16_leave_a_float32_model_unrounded(monkeypatch, keep_tied):
    monkeypatch.setattr(reader, "has_fast_bfloat16", lambda: True)
    model = tiny.model()
    body = dict(model.model.layers.named_parameters())
    distilled(model, extended(), keep_tied=keep_tied)
    assert all(each is body[name] for name, each in model.model.layers.named_parameters())
    assert torch.equal(model.lm_head.weight[:268], tiny.model().lm_head.weight)
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == keep_tied
    pieces = resize_embeddings(tiny.model(), base(), extended())
    after, before = (bits_per_byte(each, extended(), NEW_TEXT).value for each in (model, pieces))
    assert after < 0.7 * before


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2"])
def test_distilled_rows_bring_the_states_nearer_to_those_after_the_pieces(kind, monkeypatch):
    """Both sets of states are transformers' own, for a text that is not among those read."""
    monkeypatch.setattr(inputs, "_MOST_EPOCHS", 20)
    text, new = "νερό ήλιος καλή κόσμε μέρα", extended()
    teacher, student = (tiny.model(kind, num_hidden_layers=3) for _ in range(2))
    plan = plan_rows(base(), new)
    resize_embeddings(student, base(), new)
    ends = np.cumsum([len(base().encode(new.decode([index]))) for index in new.encode(text)])
    assert ends[-1] == len(base().encode(text))

    def distance():
        ours, theirs = (
            model(torch.tensor([[267, *tok.encode(text)]]), output_hidden_states=True).hidden_states[1][0]
            for model, tok in ((student, new), (teacher, base()))
        )
        return (1 - torch.cosine_similarity(ours[1:], theirs[ends])).mean().item()

    before, table = distance(), student.get_input_embeddings().weight
    old_table = teacher.get_input_embeddings().weight.detach()
    with reader.reading(student, NEW_IDS, 267) as read:
        rows = inputs.InputRows(table.detach()[NEW_IDS], old_table, new, plan)
        passages = [np.array(new.encode(line)) for line in NEW_TEXT]
        inputs.distill_inputs(read, rows, old_table, plan, passages, 1e5, [])
        table[NEW_IDS] = rows()
    assert distance() < 0.6 * before


@pytest.mark.parametrize("kind", ["phi", "gemma2", "granite"])
def test_reading_gives_the_models_own_old_mass_and_its_gradient(kind):
    model, passages = tiny.model(kind), [[5, 3, 6], [4, 8, 3, 10]]
    table = model.get_input_embeddings().weight
    logits = torch.cat([model(torch.tensor([[267, *ids[:-1]]])).logits[0] for ids in passages])
    expected = logits.index_fill(1, torch.tensor([3, 4]), -torch.inf).logsumexp(1)
    # Only the input rows' part of the gradient is wanted, and the head's rows 3 and 4 have none.
    (gradient,) = torch.autograd.grad(expected.sum(), table)

    finish = states.read_states(model, [np.array([1, 2])], [3, 4], 267).finish
    rows = table.detach()[[3, 4]].requires_grad_()
    with reader.reading(model, [3, 4], 267) as read, torch.enable_grad():
        _, old_mass = course.read(read, finish, rows, course.Batch(passages, None))
        (found,) = torch.autograd.grad(old_mass.sum(), rows)
    torch.testing.assert_close(old_mass, expected)
    torch.testing.assert_close(found, gradient[[3, 4]], atol=1e-4, rtol=1e-3)


def test_lessons_of_a_hand_worked_passage():
    plan = RowPlan({1: 0, 2: 1}, {7: [1, 1, 9], 8: [2] * 6}, old_size=10, in_place=False, new_size=9)
    passages = [np.array([0, 1]), np.array([0, 7, 1]), np.array([7, 7]), np.array([8, 0])]
    assert inputs.lessons(passages, plan, longest=5) == [
        ([0, 7, 1], [1, 1, 1, 9, 2], [1, 4, 5]),
        ([7], [1, 1, 9], [3]),
        ([8], [2] * 5, [5]),
    ]


def test_memory_keeps_only_the_latest_states(monkeypatch):
    monkeypatch.setattr(course, "_KEPT_STATES", 5)
    memory = course.Memory(tokens=1_000, width=1)
    for positions in np.arange(12).reshape(4, 3):
        memory.add(torch.tensor(positions)[:, None], -torch.tensor(positions).float(), positions)
    hidden, old_mass, positions = memory.draw(100, np.random.default_rng(0), "cpu")
    assert sorted(positions) == [7, 8, 9, 10, 11]
    assert hidden[:, 0].tolist() == (-old_mass).tolist() == positions.tolist()


def test_boilerplate_is_passed_over():
    random = np.random.default_rng(0)
    fresh = [" ".join(random.choice(tiny.WORDS[:5], 12)) for _ in range(30)]
    corpus = [" ".join(["νερό"] * 12)] * 70 + fresh + OLD_TEXT
    drawn = sample.draw(extended(), NEW_IDS, corpus, budget=300, length=64, varied=True)
    assert not any("νερό" in extended().decode(ids) for ids in drawn.read)


def test_scattered_new_tokens_improve_too():
    """Here the input rows are distilled only, and the head's also follow the model's own belief."""
    new = tokexp.extend(base(), OLD_TEXT, 2)
    pieces = resize_embeddings(tiny.model("phi"), base(), new)
    model = distilled(tiny.model("phi"), new, corpus=OLD_TEXT)
    assert bits_per_byte(model, new, OLD_TEXT).value < 0.95 * bits_per_byte(pieces, new, OLD_TEXT).value


def test_more_effort_reads_more_and_scores_better():
    corpus, scores = (NEW_TEXT + OLD_TEXT) * 5, []
    for effort in (0.005, 0.1):
        model = distilled(tiny.model(), extended(), corpus=corpus, effort=effort)
        scores.append(bits_per_byte(model, extended(), NEW_TEXT).value)
    assert scores[1] < 0.95 * scores[0]


def test_it_is_repeatable_and_leaves_the_global_generator_alone():
    first, second = tiny.model(), tiny.model()
    state = torch.get_rng_state()
    with pytest.warns(TokexpWarning, match=f"adds {298 * 16:,} parameters.*keep_tied=True"):
        distilled(first, extended(), corpus=iter(NEW_TEXT + OLD_TEXT))
    assert torch.equal(state, torch.get_rng_state())
    assert tiny.snapshot(first) == tiny.snapshot(distilled(second, extended()))


def test_small_cases():
    model = distilled(tiny.model(), pruned())
    assert model.lm_head.weight is model.get_input_embeddings().weight
    with pytest.warns(TokexpWarning, match="little or no text of the old language"):
        model = distilled(tiny.model("phi"), tokexp.extend(base(), ["ab ab ab"], 1), corpus=["ab"])
    assert all(each.isfinite().all() for each in model.parameters())


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("where", [(inputs, "_normalized"), (distill, "read"), (course.Course, "rows")])
def test_an_interrupt_leaves_the_model_as_it_was(monkeypatch, where, rounds):
    monkeypatch.setattr(reader, "has_fast_bfloat16", lambda: rounds)
    model = tiny.model()
    before, logits = tiny.snapshot(model), tiny.logits(model, [1, 2, 3])
    with mock.patch.object(*where, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        distilled(model, chained(), effort=0.001)
    assert tiny.snapshot(model) == before
    assert torch.equal(tiny.logits(model, [1, 2, 3]), logits)


def test_refusals():
    broken = tiny.model()
    broken.model.layers[0].mlp.up_proj.weight.data[0] = torch.nan
    with torch.inference_mode():
        untrainable = tiny.model()
    for model, options, message in [
        (tiny.model("t5"), {}, "source text"),
        (tiny.model("bert"), {}, "predicts the next token"),
        (tiny.model(), {"corpus": None}, "init='distill' needs a corpus"),
        (tiny.model(), {"corpus": OLD_TEXT}, "none of the 30 new tokens"),
        *((tiny.model(), {"effort": bad}, "effort must be") for bad in (0, "2", True, float("nan"))),
        (tiny.model(), {"keep_tied": "yes"}, "True or False"),
        (broken, {}, "not finite"),
        (untrainable, {}, "inference_mode"),
    ]:
        with pytest.raises(TokexpError, match=message):
            distilled(model, extended(), **options)
        assert len(model.get_input_embeddings().weight) == 268
    for options, message in ({"keep_tied": True}, "always unties"), ({"effort": 2}, "no effect"):
        with pytest.raises(TokexpError, match=message):
            resize_embeddings(tiny.model(), base(), extended(), init="fit", corpus=NEW_TEXT, **options)


def test_the_restraint_follows_the_models_own_logits():
    model, new = resize_embeddings(tiny.model("llama"), base(), extended()), extended()
    passages, table = [np.array(new.encode(line)) for line in OLD_TEXT[:5]], model.lm_head.weight.detach()
    length = table[[index for index in range(len(new)) if index not in NEW_IDS]].norm(dim=1).median()
    logits = torch.cat([tiny.logits(model, [267, *ids[:-1]]).reshape(-1, len(new)) for ids in passages])
    is_new = torch.isin(torch.arange(len(new)), torch.tensor(NEW_IDS))
    odds = 4 * logits[:, NEW_IDS] - logits[:, ~is_new].logsumexp(1, keepdim=True)
    too_likely = (odds.mean(0) + 9 * odds.std(0, correction=0) + 5).relu().square().mean()
    too_long = (4 * table[NEW_IDS].norm(dim=1) / length - 1.1).relu().square().mean()
    with reader.reading(model, NEW_IDS, 267) as read:
        held = restraint.Restraint(read, states.Finish(1.0, None), table[NEW_IDS], 0.0, passages)
        loss = held.loss(4 * table[NEW_IDS])
    assert too_likely > 0 and too_long > 0
    assert float(loss) == pytest.approx(float(0.01 * too_likely + 0.3 * too_long), rel=1e-2)


def test_tied_rows_are_not_predicted_in_the_old_language():
    new = extended()
    model = distilled(tiny.model("llama"), new, keep_tied=True)
    logits = tiny.logits(model, [267, *new.encode("a lane that the dog ran to, with ten cats")])
    assert logits.softmax(-1)[..., NEW_IDS].sum(-1).max() < 0.5
