import math

import pytest
from support import GPT2, SMOLLM, T5, loaded
from tiny_models import torch, transformers

import tokexp
from tokexp import TokexpError, TokexpWarning, bits_per_byte, resize_embeddings

ENGLISH = [
    "The committee met on Tuesday to discuss the budget.",
    "She opened the window, and the rain came in.",
]


def causal(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@pytest.mark.parametrize("name", [SMOLLM, GPT2])
def test_scoring_and_fitting(name):
    model, base = causal(name), loaded(name)
    ids = torch.tensor([[model.config.eos_token_id, *base.encode(ENGLISH[0])]])
    with torch.no_grad():
        bits = model(input_ids=ids, labels=ids).loss.item() * (ids.shape[1] - 1) / math.log(2)
    before = bits_per_byte(model, base, ENGLISH)
    assert before.table["bits"][0] == pytest.approx(bits, rel=1e-4)

    greek = [text for text in tokexp.examples.texts("el") if len(text) < 50]
    train, test = tokexp.train_test_split(greek, test_share=0.01)
    new = tokexp.extend(base, train, 100)
    pieces = bits_per_byte(resize_embeddings(causal(name), base, new), new, test[:10])
    with pytest.warns(TokexpWarning, match="unties"):
        corpus = train + tokexp.examples.texts("en")
        resize_embeddings(model, base, new, init="fit", corpus=corpus, fit_tokens=400)
    assert bits_per_byte(model, new, test[:10]).value < 0.95 * pieces.value
    assert bits_per_byte(model, new, ENGLISH).value < 1.05 * before.value


def test_pruned_gpt2_writes_the_same_text():
    model, base = causal(GPT2), loaded(GPT2)
    with pytest.raises(TokexpError, match="50,257 embedding rows"):
        resize_embeddings(model, loaded(SMOLLM), loaded(SMOLLM))

    def written(tok):
        return tok.decode(
            model.generate(torch.tensor([tok.encode("The capital of")]), max_new_tokens=5)[0].tolist()
        )

    before = written(base)
    new = tokexp.prune(base, [before], 5_000)
    resize_embeddings(model, base, new)
    assert written(new) == before
    assert model.generation_config.eos_token_id == 50_256 - 5_000


def test_t5_translates_as_before_with_id_families(tmp_path):
    base = loaded(T5)
    new = tokexp.add_id_families(base, {"user_id": 50, "item_id": 50})
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    prompt = torch.tensor([[*base.encode("translate English to German: The house is small."), 1]])
    before, rows = model.generate(prompt, max_new_tokens=8), model.shared.weight[:32_100].clone()
    resize_embeddings(model, base, new).save_pretrained(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    assert len(model.shared.weight) == 32_200 and torch.equal(model.shared.weight[:32_100], rows)
    assert torch.equal(model.generate(prompt, max_new_tokens=8), before)
    assert "empty source" in repr(bits_per_byte(model, new, ENGLISH))


def test_distilled_rows_can_open_a_prompt_that_has_no_bos():
    """A first token's state is the model's attention sink, about a hundred times as long as any other."""
    model, base = causal(SMOLLM), loaded(SMOLLM)
    greek = [text for text in tokexp.examples.texts("el") if len(text) < 80]
    new = tokexp.extend(base, greek, 40)
    resize_embeddings(model, base, new, corpus=greek, effort=0.06)
    with torch.no_grad():
        ids = torch.tensor([*base.encode(ENGLISH[0]), *range(len(base), len(new))])
        sizes = model(ids[:, None], output_hidden_states=True).hidden_states[20][:, 0].norm(dim=1)
    assert sizes[-40:].min() > 0.5 * sizes[:-40].median()


def test_without_a_corpus_an_embedders_terms_regain_their_vectors():
    made = pytest.importorskip("sentence_transformers").SentenceTransformer
    name, terms = "sentence-transformers/all-MiniLM-L6-v2", ["metformin", "appendicitis", "tachycardia"]
    texts, new = [f"Is {term} common among older patients?" for term in terms], tokexp.add_words(name, terms)
    wanted = made(name).encode(texts)
    models = (resize_embeddings(made(name), name, new, init=init) for init in ("pieces", "distill"))
    pieces, distilled = (1 - (model.encode(texts) * wanted).sum(1).mean() for model in models)
    assert distilled < 0.6 * pieces
