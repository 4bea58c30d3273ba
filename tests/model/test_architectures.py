"""A sample of benchmarks/architectures.py's sweep, and published layouts that its tiny models lack."""

import copy
import importlib.util
from functools import cache
from pathlib import Path

import pytest
from tiny_models import torch, transformers

import tokexp
from tokexp import TokexpError, resize_embeddings

_spec = importlib.util.spec_from_file_location(
    "sweep", Path(__file__).parents[2] / "benchmarks/architectures.py"
)
sweep = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sweep)
sweep.SHAPES = [(32, 2, 2), *sweep.SHAPES]  # Most of these models can be smaller still.

SIZE = 304  # The base has 256 bytes, 8 merges and 40 special tokens. The prune removes the ids 256 to 258.
both_edits = pytest.mark.parametrize("edit", ["growth", "prune"])
base = sweep.base


def edited(edit):
    return sweep.edits()[edit]


def assert_works(model, edit):
    assert list(sweep.problems(model, base(), edited(edit))) == []


def assert_refused(model, new, message, old=None):
    before = copy.deepcopy((model.state_dict(), model.config.to_dict()))
    with pytest.raises(TokexpError, match=f"{type(model).__name__}.*{message}"):
        resize_embeddings(model, old or base(), new)
    torch.testing.assert_close(model.state_dict(), before[0], rtol=0, atol=0)
    assert model.config.to_dict() == before[1]


@pytest.mark.parametrize(
    ("family", "model_type"),
    [("causal", "cpmant"), ("causal", "xlm"), ("vision-language", "llava"), ("speech", "moonshine")],
)
def test_a_sample_of_the_sweep(family, model_type):
    assert sweep.verdict(model_type, sweep.classes(family)[model_type]) == ("works", "")


@both_edits
def test_gemma_3_has_no_row_for_its_last_id(edit):
    model = sweep.tiny_model("gemma3_text", "Gemma3ForCausalLM")
    model.resize_token_embeddings(SIZE - 1)
    assert list(sweep.problems(model, base(), edited(edit), "the cat<|38|> and")) == []


@both_edits
def test_llama_3_2_vision_reads_eight_ids_more_than_it_predicts(edit):
    settings = {"text_config": {"vocab_size": SIZE - 1}, "image_token_index": SIZE - 1}
    model = sweep.tiny_model("mllama", "MllamaForConditionalGeneration", **settings)
    assert (len(model.get_input_embeddings().weight), model.lm_head.out_features) == (SIZE + 7, SIZE - 1)
    assert_works(model, edit)


@both_edits
def test_gemma_3n_has_a_shorter_table_for_each_layer(edit):
    model = sweep.tiny_model("gemma3n_text", "Gemma3nForCausalLM", vocab_size_per_layer_input=SIZE - 8)
    assert_works(model, edit)


@pytest.fixture
def gemma_3n(monkeypatch):
    """The last eight ids are read by the vision and audio embedders. The vision tower would need timm."""
    from_config = transformers.AutoModel.from_config

    def without_vision(config, **options):
        return torch.nn.Identity() if "vision" in config.model_type else from_config(config, **options)

    monkeypatch.setattr(transformers.AutoModel, "from_config", without_vision)
    return sweep.tiny_model(
        "gemma3n",
        "Gemma3nForConditionalGeneration",
        text_config={"vocab_size_per_layer_input": SIZE - 8},
        vision_config={"vocab_offset": SIZE - 8, "vocab_size": 4},
        audio_config={"vocab_offset": SIZE - 4, "vocab_size": 4, "conf_num_hidden_layers": 1},
    )


@both_edits
def test_gemma_3n_reads_its_last_ids_through_embedders(gemma_3n, edit):
    text = "the<|31|><|32|><|35|><|36|><|39|> and"
    assert list(sweep.problems(gemma_3n, base(), edited(edit), text)) == []

    def audio_padding(model):  # This is how the model's forward pass looks it up.
        return model.model.embed_audio(input_ids=torch.tensor([[model.model.vocab_size - 1]]))

    before = audio_padding(gemma_3n)
    assert torch.equal(audio_padding(resize_embeddings(gemma_3n, base(), edited(edit))), before)


def test_gemma_3n_reads_a_new_token_as_the_mean_of_its_pieces_and_trains_it(gemma_3n):
    new, pieces = edited("growth"), list(edited("growth").token_bytes(SIZE))
    wanted = gemma_3n.get_input_embeddings().weight[pieces].mean(0)
    model = resize_embeddings(gemma_3n, base(), new)
    read = model.model.embed_audio(input_ids=torch.tensor([SIZE]))[0]
    assert torch.cosine_similarity(read, wanted, dim=0) > 0.999
    pytest.importorskip("peft")
    trained = tokexp.lora_config(model, base(), new).trainable_token_indices
    assert trained["model.embed_audio.embedding"] == list(range(4, 4 + len(new) - SIZE))


def test_deepseek_v4_routes_a_new_token_as_its_last_piece():
    model = sweep.tiny_model("deepseek_v4", "DeepseekV4ForCausalLM")
    router = next(module for module in model.modules() if hasattr(module, "tid2eid"))
    before = router.tid2eid.random_(8).clone()
    assert_works(model, "prune")
    resize_embeddings(model, base(), edited("growth"))
    last_pieces = [edited("growth").token_bytes(index)[-1] for index in range(SIZE, len(edited("growth")))]
    assert torch.equal(router.tid2eid, before[[*range(SIZE), *last_pieces]])


def test_idefics3_still_sees_its_picture_after_a_prune():
    settings = {"vision_config": {"image_size": 64, "patch_size": 32}, "image_token_id": 300}
    model = sweep.tiny_model("idefics3", "Idefics3ForConditionalGeneration", **settings)
    picture = torch.rand(1, 1, 3, 64, 64)
    before = model(input_ids=torch.tensor([[5, 300, 6]]), pixel_values=picture).logits
    resize_embeddings(model, base(), edited("prune"))
    after = model(input_ids=torch.tensor([[5, 297, 6]]), pixel_values=picture).logits
    torch.testing.assert_close(after[..., :256], before[..., :256])


@cache
def _whisper():
    return sweep.tiny_model("whisper", "WhisperForConditionalGeneration", max_source_positions=4)


@pytest.fixture
def whisper():
    model = copy.deepcopy(_whisper())
    model.config.forced_decoder_ids = [[1, 281], [2, 283]]
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=279,
        eos_token_id=278,
        lang_to_id={"<|en|>": 280, "<|et|>": 281},
        task_to_id={"translate": 282, "transcribe": 283},
        forced_decoder_ids=[[1, None], [2, 283]],
        no_timestamps_token_id=285,
        alignment_heads=[[1, 1]],
        is_multilingual=True,
    )
    return model


def test_whisper_starts_with_the_same_tokens_after_a_prune(whisper):
    resize_embeddings(whisper, base(), edited("prune"))
    assert whisper.config.forced_decoder_ids == [[1, 278], [2, 280]]
    assert whisper.generation_config.forced_decoder_ids == [[1, None], [2, 280]]
    options = {"language": "et", "task": "translate", "max_new_tokens": 1, "return_dict_in_generate": True}
    ids = whisper.generate(torch.rand(1, 80, 8), **options).sequences[0, :4].tolist()
    assert ids == [edited("prune").token_to_id(base().id_to_token(old)) for old in (279, 281, 282, 285)]


@pytest.mark.filterwarnings("ignore:Whisper reads")
def test_whisper_takes_special_tokens_but_no_ordinary_ones_past_its_timestamps(whisper):
    assert_refused(whisper, edited("growth"), "timestamp.*same size.*tokexp.replace")
    marked = tokexp.add_special_tokens(base(), ["<|notimestamps|>"])
    assert resize_embeddings(whisper, base(), marked).config.vocab_size == SIZE + 1
    del whisper.generation_config.no_timestamps_token_id  # The tokenizer then says where timestamps start.
    assert_refused(whisper, tokexp.add_words(marked, ["kass"]), "timestamp", marked)


def test_ids_that_mean_more_than_a_token_are_not_moved_or_taken():
    assert_refused(sweep.tiny_model("roberta", "RobertaForCausalLM"), edited("prune"), "its positions")
    hashing = sweep.tiny_model("qwen4_moe", "Qwen4MoeForCausalLM", ple_layer_ids=[1], eos_token_id=290)
    assert_refused(hashing, edited("prune"), "hashing runs of ids")
    assert_works(hashing, "growth")
    llava = sweep.tiny_model("llava", "LlavaForConditionalGeneration", image_token_index=SIZE + 2)
    assert_refused(llava, edited("growth"), "reserves the id 306 as its image_token_index")


def test_a_second_vocabulary_is_left_alone_or_refused():
    model = sweep.tiny_model("llava", "LlavaForConditionalGeneration")
    model.config.vision_config.update({"vocab_size": 1000, "pad_token_id": 300})
    assert resize_embeddings(model, base(), edited("prune")).config.vision_config.pad_token_id == 300
    settings = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 400}
    assert_refused(
        sweep.tiny_model("marian", "MarianMTModel", **settings), edited("growth"), "one vocabulary"
    )


def test_rows_that_the_table_or_the_head_lacks_are_not_made_up():
    settings = {"vocab_size": SIZE, "output_vocab_size": 40, "tie_word_embeddings": False}
    short_head = sweep.tiny_model("apertus1p5_text", sweep.classes("causal")["apertus1p5_text"], **settings)
    assert_refused(short_head, edited("growth"), "predicts only the first 40")
    small = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.IdeficsConfig(
        vocab_size=SIZE - 2, additional_vocab_size=2, hidden_size=16, vision_config=small, **small
    )
    assert_refused(transformers.IdeficsForVisionText2Text(config), edited("growth"), "second table")


def test_a_users_own_subclass_is_understood():
    class Boosted(transformers.LlamaForCausalLM):
        def __init__(self, config):
            super().__init__(config)
            self.boost = torch.nn.Parameter(torch.arange(float(config.vocab_size)).repeat(2, 1))
            self.stops = {config.eos_token_id}

        def get_output_embeddings(self):
            return None

    model = Boosted(sweep.tiny_model("llama", "LlamaForCausalLM", eos_token_id=300).config)
    resize_embeddings(model, base(), edited("prune"))
    assert (model.boost[1].tolist(), model.stops) == ([*range(256), *range(259, SIZE)], {297})
