import pytest
import tiny_models as tiny
from tiny_models import base, chained, extended, torch, transformers

from tokexp import resize_embeddings
from tokexp.model import tensors
from tokexp.model.assignments import applied


def ties(model):
    """The groups of names that share a tensor."""
    names = {}
    for name, tensor in model.named_parameters(remove_duplicate=False):
        names.setdefault(id(tensor), set()).add(name)
    return [group for group in names.values() if len(group) > 1]


@pytest.mark.parametrize("kind", ["llama", "bert", "bart", "t5", "zamba2"])
def test_an_untied_head_and_all_other_ties_survive_a_reload(kind, tmp_path):
    model = resize_embeddings(tiny.model(kind), base(), extended())
    head = next(path for path, module in model.named_modules() if module is model.get_output_embeddings())
    others = [left for group in ties(model) if len(left := group - {f"{head}.weight", f"{head}.bias"}) > 1]
    assert bool(others) != tensors.can_untie(model) == (kind in ("llama", "bert"))
    with applied(tensors.untied(model)):
        model.get_output_embeddings().weight.data[270] += 1
    model.tie_weights()
    model.save_pretrained(tmp_path)
    again = tiny.auto_class(kind).from_pretrained(tmp_path)
    assert ties(model) == ties(again) == others
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(tiny.logits(again, [5, 270]), tiny.logits(model, [5, 270]))


def test_a_shared_copy_costs_no_memory_and_stays_the_base():
    model = tiny.model("bart")
    before, copy = tiny.snapshot(model), tensors.shared_copy(model)
    assert all(a is b for a, b in zip(model.parameters(), copy.parameters(), strict=True))
    resize_embeddings(model, base(), chained())
    assert tiny.snapshot(copy) == before


def test_rwkv_keeps_the_weights_that_it_would_rescale_on_running():
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "rescale_every": 1, "vocab_size": 268}
    model = transformers.RwkvForCausalLM(transformers.RwkvConfig(**sizes)).eval()
    before = model.rwkv.blocks[2].attention.output.weight.clone()
    resize_embeddings(model, base(), extended())
    assert torch.equal(model.rwkv.blocks[2].attention.output.weight, before)


def test_means():
    matrix = torch.tensor([[1.0], [2.0], [6.0]], dtype=torch.bfloat16)
    assert tensors.means(matrix, [[0, 1, 2], [], [2, 2], [1]]).tolist() == [[3], [0], [6], [2]]


def test_a_sentence_transformer_reads_the_new_tokenizer_with_its_own_settings(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    tiny.model("bert").bert.save_pretrained(tmp_path)
    base().to_hf().save_pretrained(tmp_path)
    model, texts = library.SentenceTransformer(str(tmp_path), device="cpu"), ["the cat and " * 9, "and"]
    model.max_seq_length = 12
    before, copy = model.encode(texts), tensors.shared_copy(model)
    assert resize_embeddings(model, base(), chained()) is model
    assert len(model.tokenizer) == len(chained())
    model.save(str(tmp_path / "new"))
    for each in model, copy, library.SentenceTransformer(str(tmp_path / "new"), device="cpu"):
        assert each.encode(texts) == pytest.approx(before, abs=1e-6)
