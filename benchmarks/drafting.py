"""How many of a draft model's tokens does SmolLM2-360M accept?

    python benchmarks/drafting.py DATA FOLDER [FOLDER ...] [--llama-cpp CHECKOUT]

The folders are those of recovery.py's case "move". The target continues the first words of its held-out
news lines greedily. A drafted token is accepted where it is the target's own. Each folder is also run as
`assistant_model`. With a checkout, and llama.cpp's programs on the PATH, the first is also run as the draft
model of llama-speculative.
"""

import argparse
import re
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from huggingface_hub import snapshot_download
from recovery import sample
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokexp
from tokexp.util.statistics import ratio_interval

TARGET, PROMPTS, PROMPT_TOKENS, NEW_TOKENS = "HuggingFaceTB/SmolLM2-360M", 96, 12, 24


def in_llama_cpp(draft: Path, checkout: Path, prompt: str) -> str:
    with TemporaryDirectory() as scratch:
        folders = snapshot_download(TARGET, allow_patterns=["*.json", "*.safetensors"]), draft
        large, small = (
            tokexp.export_gguf(folder, Path(scratch, f"{number}.gguf"), llama_cpp=checkout).path
            for number, folder in enumerate(folders)
        )
        command = ["-m", large, "-p", prompt, "-n", "16", "--temp", "0", "-c", "512", "-t", "1"]
        drafted = subprocess.run(
            ["llama-speculative", *command, "-md", small, "--spec-draft-n-max", "2"],
            capture_output=True,
            check=True,
        )
        alone = subprocess.run(["llama-completion", *command, "-no-cnv"], capture_output=True, check=True)
    counts = ", ".join(re.findall(r"n_(?:drafted|accept) *= \d+", drafted.stderr.decode()))
    return f"{counts}; the same text as without a draft: {alone.stdout.strip() in drafted.stdout}"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--llama-cpp", type=Path)
    options = parser.parse_args()
    tok, target = (
        AutoTokenizer.from_pretrained(TARGET),
        AutoModelForCausalLM.from_pretrained(TARGET, dtype="float32"),
    )
    lines = tok(sample(options.data / "corpora/parallel/en.txt", 40_000)).input_ids
    prompts = torch.tensor([ids[:PROMPT_TOKENS] for ids in lines if len(ids) > PROMPT_TOKENS][:PROMPTS])
    greedy = {"do_sample": False, "min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    texts, first = target.generate(prompts, attention_mask=torch.ones_like(prompts), **greedy), None
    for folder in options.folders:
        draft = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
        drafted = torch.cat(
            [draft(part).logits[:, PROMPT_TOKENS - 1 : -1].argmax(-1) for part in texts.split(16)]
        )
        accepted = (drafted == texts[:, PROMPT_TOKENS:]).float().mean(1).numpy()
        first = accepted if first is None else first
        share, gap = (ratio_interval(each, [1] * PROMPTS) for each in (accepted, accepted - first))
        assisted = target.generate(prompts[:1], assistant_model=draft, **greedy)
        print(
            f"{folder.name}: {share.value:.1%} accepted ({share.low:.1%} to {share.high:.1%}); "
            f"against the first {gap.value:+.1%} ({gap.low:+.1%} to {gap.high:+.1%}); "
            f"the same text with it as the assistant: {torch.equal(assisted[0], texts[0])}"
        )
    if options.llama_cpp:
        print("llama.cpp:", in_llama_cpp(options.folders[0], options.llama_cpp, tok.decode(prompts[0])))


if __name__ == "__main__":
    main()
