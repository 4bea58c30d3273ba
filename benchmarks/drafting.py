"""How many of a draft model's tokens does SmolLM2-360M accept?

    python benchmarks/drafting.py DATA FOLDER [FOLDER ...]

The folders are those of recovery.py's case "move". The target continues the first words of news lines
greedily. A drafted token is accepted where it is the target's own. Each folder is also run as
`assistant_model`.
"""

import argparse
from pathlib import Path

import torch
from recovery import sample
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokexp.util.statistics import ratio_interval

TARGET, PROMPTS, PROMPT_TOKENS, NEW_TOKENS = "HuggingFaceTB/SmolLM2-360M", 96, 12, 24


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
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


if __name__ == "__main__":
    main()
