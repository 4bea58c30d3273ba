"""Does extension pay? Models with and without new tokens, trained by Trainer for equal CPU time.

    python benchmarks/extension_pays.py CORPORA [--languages hi vi] [--seconds 200] [--effort 0.1]

CORPORA is recovery.py's DATA/corpora. Every weight is trained, at a constant rate. The time that `distill`
takes counts against its model's seconds; learning the tokens, and scoring, count against none. Each line
gives the curve of bits per byte on news as "seconds: score", then English news and generation speed at the
end.
"""

import argparse
import random
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from recovery import sample

import tokexp
from tokexp.model.comparison import seconds_per_token
from tokexp.model.fit.student import has_fast_bfloat16
from tokexp.model.score import runner_for

BLOCK, BATCH, RATE = 128, 3, 1e-4


def load_model(name: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def training_text(corpora: Path, language: str) -> list[str]:
    """The language's training file, and 1 MB of English."""
    return [*tokexp.Corpus(corpora / f"{language}.train.txt"), *sample(corpora / "en.train.txt", 1_000_000)]


def scored(model: Any, tok: Any, texts: dict[str, list[str]]) -> dict[str, Any]:
    return {name: tokexp.bits_per_byte(model, tok, lines) for name, lines in texts.items()}


class Curve(transformers.TrainerCallback):
    """Scores the model when its CPU time passes each mark, and stops training at the last."""

    def __init__(self, model: Any, tok: Any, news: list[str], spent: float, marks: list[float]) -> None:
        self.model, self.tok, self.news, self.spent = model, tok, news, spent
        self.marks, self.points = [mark for mark in marks[:-1] if mark > 1.2 * spent] + marks[-1:], []
        self.score()

    def score(self) -> None:
        self.points.append((self.spent, scored(self.model, self.tok, {"news": self.news})["news"]))

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.process_time()

    def on_step_end(self, _: Any, __: Any, control: Any, **___: Any) -> None:
        self.spent += time.process_time() - self.began
        if self.spent >= self.marks[0]:
            self.marks.pop(0)
            self.score()
        control.should_training_stop = not self.marks


def train(model: Any, tok: Any, corpus: list[str], curve: Curve) -> int:
    """The number of steps that there was time for."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            learning_rate=RATE,
            lr_scheduler_type="constant_with_warmup",
            warmup_steps=2,
            optim="adamw_torch_fused",
            bf16=has_fast_bfloat16(),
            use_cpu=True,
            num_train_epochs=100,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        blocks = tokexp.training_blocks(tok, corpus, BLOCK)
        trainer = transformers.Trainer(model, arguments, train_dataset=blocks, callbacks=[curve])
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer.train().global_step


def measure(options: argparse.Namespace, language: str) -> None:
    base, corpus = tokexp.load(options.model), training_text(options.corpora, language)
    random.Random(0).shuffle(corpus)
    news = sample(options.corpora / f"parallel/{language}.txt", options.test_bytes)
    english = {"English": sample(options.corpora / "parallel/en.txt", options.test_bytes // 2)}
    before = scored(load_model(options.model), base, english)["English"].value
    arms, seen = [("base", base, None)], {}
    for split in options.splits:
        new = tokexp.extend(base, options.corpora / f"{language}.train.txt", options.n_tokens, split=split)
        if (same := seen.setdefault(new.encode_batch(news).ids.tobytes(), split)) != split:
            print(f"{language} {split}: gives the same ids on the news as {same}, and is not run")
        else:
            arms += [(f"{split}, {init}", new, init) for init in ("pieces", "distill")]
    for name, tok, init in arms:
        model, began = load_model(options.model), time.process_time()
        if init:
            effort = options.effort if init == "distill" else 1
            tokexp.resize_embeddings(model, base, tok, init=init, corpus=corpus, effort=effort)
        curve = Curve(model, tok, news, time.process_time() - began, [options.seconds / 2, options.seconds])
        # The fused kernel's backward pass is slow in bfloat16 on a CPU.
        model.set_attn_implementation("eager")
        steps = train(model, tok, corpus, curve)
        model.set_attn_implementation("sdpa")
        after, table = scored(model, tok, english)["English"].value, curve.points[-1][1].table
        runners = {"base": runner_for(load_model(options.model), base), "own": runner_for(model, tok)}
        seconds = seconds_per_token(runners, 8, clock=time.process_time).median()
        bytes_per_token = table["bytes"].sum() / table["tokens"].sum()
        speedup = seconds["base"] * len(base.encode_batch(news).ids) / seconds["own"] / table["tokens"].sum()
        points = "  ".join(f"{at:.0f}: {score.value:.3f}" for at, score in curve.points)
        print(
            f"{language} {name:17} {points}  ({steps} steps)  English {after / before - 1:+.1%}  "
            f"{bytes_per_token / seconds['own']:.0f} bytes per CPU second, {speedup:.2f}×",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--languages", nargs="+", default=["hi", "vi"])
    parser.add_argument("--splits", nargs="+", default=["keep", "marks", "phrases"])
    parser.add_argument("--seconds", type=float, default=200)
    parser.add_argument("--effort", type=float, default=0.1)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--n-tokens", type=int, default=2_000)
    parser.add_argument("--test-bytes", type=int, default=8_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    torch.set_num_threads(1)
    for language in options.languages:
        measure(options, language)


if __name__ == "__main__":
    main()
