"""Unigram and WordPiece at full scale, counted by `tokenizers`, with each case in its own process.

python benchmarks/kinds.py CORPORA [--only unigram graft libraries wordpiece prune models]

CORPORA holds LANG.train.txt, LANG.test.txt and the news in parallel/LANG.txt for el, en, et and ta.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import tokenizers
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor

import tokexp
from tokexp.formats import hf_json, sentencepiece_model

XLMR, T5 = "FacebookAI/xlm-roberta-base", "google-t5/t5-small"
MBERT = "google-bert/bert-base-multilingual-cased"
MODEL_FILES = {XLMR: "sentencepiece.bpe.model", T5: "spiece.model"}
ROWS = 4000


def lines(corpora: Path, name: str) -> list[str]:
    return [line for line in (corpora / f"{name}.txt").read_bytes().decode().split("\n") if line]


def ids_of(library: Any, texts: list[str]) -> list[list[int]]:
    return [each.ids for each in library.encode_batch_fast(texts, add_special_tokens=False)]


def tokens(library: Any, texts: list[str], unknown: int | None) -> str:
    batch = ids_of(library, texts)
    return f"{sum(map(len, batch)):,} ({sum(ids.count(unknown or 0) for ids in batch):,} unknown)"


def timed(edit: Any, *arguments: Any) -> tuple[tokexp.Tokenizer, str]:
    """Loading the base and reading the corpus count too."""
    started = time.process_time()
    new = edit(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return new, f"{time.process_time() - started:.1f} s of CPU, peak {peak:,.0f} MB"


def unigram(corpora: Path, base: str, language: str) -> None:
    train, news = corpora / f"{language}.train.txt", lines(corpora, f"parallel/{language}")
    new, cost = timed(tokexp.extend, base, train, ROWS)
    for name, tok in {"base": tokexp.load(base), f"extend, {cost}": new}.items():
        print(f"{base}, {language}, {name}: {tokens(hf_json.to_tokenizers(tok.spec), news, tok.spec.unk_id)}")


def graft(corpora: Path, base: str, language: str) -> None:
    donor = tokexp.train_donor(corpora / f"{language}.train.txt", 4 * ROWS, model_type="unigram")
    new, cost = timed(tokexp.graft, base, donor, ROWS)
    found = tokens(hf_json.to_tokenizers(new.spec), lines(corpora, f"parallel/{language}"), new.spec.unk_id)
    print(f"{base}, {language}, graft, {cost}: {found}")


def libraries(corpora: Path, base: str, language: str) -> None:
    """From the .model, where there are two libraries to agree."""
    old = tokexp.load(SentencePieceProcessor(model_file=hf_hub_download(base, MODEL_FILES[base])))
    new, cost = timed(tokexp.extend, old, corpora / f"{language}.train.txt", ROWS)
    news = lines(corpora, f"parallel/{language}")
    texts = news + lines(corpora, f"{language}.test")
    for name, tok in {"base": old, f"extend, {cost}": new}.items():
        expected = sentencepiece_model.to_processor(tok.spec).encode(texts, num_threads=1)
        found = ids_of(hf_json.to_tokenizers(tok.spec), texts)
        differing = sum(ours != theirs for ours, theirs in zip(expected, found, strict=True))
        total = sum(map(len, expected[: len(news)]))
        print(f"{base}'s .model, {language}, {name}: {total:,}; {differing} of {len(texts):,} lines differ")


def with_fresh_pieces(base: tokexp.Tokenizer, train: list[str]) -> Any:
    """The usual recipe: train a vocabulary with the base's stages, and append its most used new pieces."""
    content = hf_json.to_dict(base.spec)
    fresh = hf_json.to_tokenizers(base.spec)
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=30_000, special_tokens=["[UNK]"], show_progress=False
    )
    fresh.train_from_iterator(train, trainer)
    uses = Counter(
        token for each in fresh.encode_batch(train, add_special_tokens=False) for token in each.tokens
    )
    vocab = content["model"]["vocab"]
    for token in [token for token, _ in uses.most_common() if token not in vocab][:ROWS]:
        vocab[token] = len(vocab)
    return tokenizers.Tokenizer.from_str(json.dumps(content))


def wordpiece(corpora: Path, base: str, language: str) -> None:
    new, cost = timed(tokexp.extend, base, corpora / f"{language}.train.txt", ROWS)
    old, news = tokexp.load(base), lines(corpora, f"parallel/{language}")
    for name, library in {
        "base": hf_json.to_tokenizers(old.spec),
        "fresh pieces": with_fresh_pieces(old, lines(corpora, f"{language}.train")),
        f"extend, {cost}": hf_json.to_tokenizers(new.spec),
    }.items():
        print(f"{base}, {language}, {name}: {tokens(library, news, old.spec.unk_id)}")


def prune(corpora: Path, language: str, times: int = 1) -> None:
    old = tokexp.load(XLMR)
    corpus = times * lines(corpora, f"{language}.train") + lines(corpora, "en.train")
    new, cost = timed(tokexp.prune, old, corpus, len(old) - 32_000)
    both, growths = [hf_json.to_tokenizers(tok.spec) for tok in (old, new)], []
    for name in (f"{language}.test", "en.test", f"parallel/{language}", "parallel/en"):
        before, after = (sum(map(len, ids_of(library, lines(corpora, name)))) for library in both)
        growths.append(f"{name} {after / before - 1:+.2%}")
    print(f"XLM-R pruned to {len(new):,} on {times} × {language} and en, {cost}: {', '.join(growths)}")


def models(corpora: Path) -> None:
    """Each edit goes through a saved folder and AutoTokenizer into the real model."""
    import torch
    import transformers

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)

    def auto(tok: tokexp.Tokenizer) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return transformers.AutoTokenizer.from_pretrained(tok.save(folder))

    greek, english = lines(corpora, "el.train")[:1500], lines(corpora, "en.train")[::20]
    old, model = tokexp.load(T5), transformers.AutoModelForSeq2SeqLM.from_pretrained(T5).eval()
    prompt = "The <extra_id_0> walks in <extra_id_1> park"
    for tok in (old, new := tokexp.extend(old, greek, ROWS)):
        if tok is new:
            tokexp.resize_embeddings(model, old, new)
        ids = model.generate(**auto(tok)(prompt, return_tensors="pt"), max_new_tokens=10)[0]
        print(f"T5 with {len(tok):,} ids: {tok.decode(ids)!r}")

    old, model = tokexp.load(XLMR), transformers.AutoModelForMaskedLM.from_pretrained(XLMR).eval()
    held_out = [text[:200] for name in ("el.test", "en.test") for text in lines(corpora, name)[:20]]

    def run(tok: tokexp.Tokenizer) -> list[tuple[list[int], Any]]:
        fast = auto(tok)
        inputs = fast("The capital of France is <mask>.", return_tensors="pt")
        best = model(**inputs).logits[inputs["input_ids"] == fast.mask_token_id].argmax()
        print(
            f"XLM-R with {len(tok):,} ids: <mask> is {fast.mask_token_id}, filled with {tok.decode([best])!r}"
        )
        return [(ids, model.roberta(torch.tensor([ids]))[0]) for ids in fast(held_out)["input_ids"]]

    before = run(old)
    grown = tokexp.extend(old, greek, ROWS)
    tokexp.resize_embeddings(model, old, grown)
    run(grown)
    model = transformers.AutoModelForMaskedLM.from_pretrained(XLMR).eval()
    pruned = tokexp.prune(old, greek + english, len(old) - 32_000)
    tokexp.resize_embeddings(model, old, pruned)
    kept = pruned.changes.id_map or {}
    pairs = zip(before, run(pruned), strict=True)
    gaps = [float((was - now).abs().max()) for (ids, was), (_, now) in pairs if kept.keys() >= set(ids)]
    print(f"{len(gaps)} of {len(held_out)} texts keep their ids; their hidden states differ by {max(gaps)}")


CASES: dict[Any, list[tuple[str, ...]]] = {
    unigram: [(XLMR, "ta"), (XLMR, "el"), (T5, "et"), (T5, "el")],
    graft: [(T5, "el")],
    libraries: [(XLMR, "el"), (T5, "et")],
    wordpiece: [(MBERT, language) for language in ("el", "ta")],
    prune: [("ta",), ("el",), ("et",), ("et", 3)],
    models: [()],
}


def quietly(job: Any, *arguments: Any) -> None:
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    job(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--only", nargs="+", choices=[job.__name__ for job in CASES])
    options = parser.parse_args()
    for job, cases in CASES.items():
        for case in cases if options.only is None or job.__name__ in options.only else ():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(quietly, job, options.corpora, *case).result()


if __name__ == "__main__":
    main()
