"""Small bases of every kind, and the rules of an edit as `tokenizers` and `sentencepiece` see them."""

import json
from functools import cache, partial

import tokenizers
from support import TRICKY, train_sentencepiece

import tokexp
from tokexp.formats import hf_json, sentencepiece_model

KINDS = ["bytes", "sentencepiece", "metaspace"]

extend = partial(tokexp.extend, skip=())  # hand-worked corpora hold their words only once or twice


@cache
def sample(language):
    return list(tokexp.Corpus(f"example:{language}"))


@cache
def small(kind, language="en", size=900):
    """A tokenizer trained by its own library on an example corpus."""
    if kind in ("sentencepiece", "unigram"):
        options = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
        model_type = "bpe" if kind == "sentencepiece" else "unigram"
        return tokexp.load(
            train_sentencepiece(
                sample(language), vocab_size=size, byte_fallback=True, model_type=model_type, **options
            )
        )
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=kind == "metaspace"))
    if kind == "bytes":
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        options = {"initial_alphabet": tokenizers.pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        steps = [tokenizers.decoders.ByteFallback(), tokenizers.decoders.Metaspace()]
        tokenizer.decoder = tokenizers.decoders.Sequence(steps)
        options = {"special_tokens": [f"<0x{byte:02X}>" for byte in range(256)]}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, show_progress=False, **options)
    tokenizer.train_from_iterator(sample(language), trainer)
    tokenizer = tokenizers.Tokenizer.from_str(
        json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})
    )
    tokenizer.add_special_tokens(["<|end|>"])
    return tokexp.load(tokenizer)


def dead_ids(tok, first=0):
    """The ordinary ids from `first` on that the real libraries do not build by merges alone."""
    spec = tok.spec
    ids = [index for index in range(first, len(tok)) if spec.ordinary[index]]
    model = hf_json.to_tokenizers(spec).model
    model.ignore_merges = False
    dead = {index for index in ids if [each.id for each in model.tokenize(spec.tokens[index])] != [index]}
    if spec.sentencepiece is not None:
        processor = sentencepiece_model.to_bare_processor(spec)
        dead |= {index for index in ids if processor.encode(spec.tokens[index]) != [index]}
    return sorted(dead)


def assert_libraries_agree(tok, texts):
    ours = list(tok.encode_batch(texts))
    library = hf_json.to_tokenizers(tok.spec)
    library.encode_special_tokens = True
    assert ours == [each.ids for each in library.encode_batch(texts, add_special_tokens=False)]
    if tok.spec.sentencepiece is not None:
        assert ours == sentencepiece_model.to_processor(tok.spec).encode(texts)


def assert_grew_soundly(base, new, texts=()):
    """No id moved, every new token is reachable, text round-trips as before, and the libraries agree."""
    texts = [*texts, *TRICKY]
    old_vocab, new_vocab = (hf_json.to_tokenizers(tok.spec).get_vocab() for tok in (base, new))
    assert old_vocab.items() <= new_vocab.items()
    assert sorted(new_vocab[token] for token in new_vocab.keys() - old_vocab) == [*range(len(base), len(new))]
    assert dead_ids(new, len(base)) == []
    assert new.spec.config == base.spec.config
    assert_libraries_agree(new, texts)
    for text in texts:
        if base.decode(base.encode(text)) == text:
            assert new.decode(new.encode(text)) == text


def outcomes(tok):
    """The last (action, reason) that the edit recorded for each text."""
    return {row.text: (row.action, row.reason) for row in tok.changes.rows}
