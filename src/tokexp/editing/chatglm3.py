"""ChatGLM3's special tokens, prefix, padding and chat format."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from tokexp import chat
from tokexp.changes import Changes
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.special import with_named_tokens, with_template
from tokexp.errors import TokexpError
from tokexp.formats import hf_config, hf_rewrites, hf_stages
from tokexp.formats.hf_stages import FIRST_TEXT, SECOND_TEXT
from tokexp.spec import SPACE
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

# ChatGLM3 calls two of them `sop` and `eop`, which transformers would find in "philosophy" and "people".
NAMES = ("[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>", *chat.GLM_MARKERS.values())

# A turn's header and its content are encoded apart, each with a dummy prefix. In one text the tokenizer adds
# at most the first, so the template has a gap for each.
_TEMPLATE = """\
{{- '[gMASK]<sop>' -}}
{%- if tools and messages[0]['role'] == 'system' and messages[0].get('tools') is none -%}
    {%- set messages = [dict(messages[0], tools=tools)] + messages[1:] -%}
{%- elif tools -%}
    {%- set messages = [{'role': 'system', 'content': '', 'tools': tools}] + messages -%}
{%- endif -%}
{%- for message in messages -%}
    {%- if message['role'] not in ['system', 'user', 'assistant', 'observation'] -%}
        {{- raise_exception('Unknown role: ' ~ message['role']) -}}
    {%- endif -%}
    {%- set content = message['content'] -%}
    {%- if message['role'] == 'system' and message.get('tools') is not none -%}
        {%- set content = content ~ '\\n' ~ message['tools'] | tojson(indent=4) -%}
    {%- endif -%}
    {%- set header = (message.get('metadata') or '') ~ '\\n' -%}
    {{- '<|' ~ message['role'] ~ '|>' ~ HEADER_GAP ~ header -}}
    {{- CONTENT_GAP ~ content if content else '' -}}
{%- endfor -%}
{{- '<|assistant|>' if add_generation_prompt else '' -}}"""
# Each kind of dummy prefix, in Jinja. Metaspace gives none to a text that starts with a space.
_GAPS = {"none": "''", "space": "' '", "metaspace": f"('' if TEXT[0] in ' {SPACE}' else ' ')"}
_PROBES = ("hi", " hi", "  hi ", "\nhi", "\n", "你好", "")


def chatglm3(base: TokenizerLike) -> Tokenizer:
    """Give a tokenizer ChatGLM3's nine special tokens, its `[gMASK]<sop>` prefix, left padding and chats.

    On ChatGLM3's own tokenizer.model the ids are those that its checkpoints expect. `base` must name an EOS.

        glm = tokexp.chatglm3("tokenizer.model")
    """
    base = load(base)
    config = hf_config.settings(base.spec)
    if not (eos := config.get("eos_token")):
        raise TokexpError(
            f"ChatGLM3 ends a pair of texts with EOS, and {base.spec.name} names no eos_token. "
            "Load it from a SentencePiece model, or from a folder with its tokenizer_config.json."
        )
    pad = config.get("pad_token") or config.get("unk_token") or eos
    spec, rows = with_named_tokens(base.spec, NAMES)
    ids = {token.content: token.id for token in spec.added if token.content in (*chat.GLM_PREFIX, eos)}
    inputs = hf_stages.pair_template([*chat.GLM_PREFIX, FIRST_TEXT], [SECOND_TEXT, eos], ids)
    spec = hf_rewrites.with_left_padding(with_template(spec, inputs))
    spec = replace(spec, config={**spec.config, "pad_token": pad, "padding_side": "left"})
    spec = replace(spec, presets={**spec.presets, chat.PRESET: "chatglm3"})
    template, misses = _closest_template(Tokenizer(spec))
    spec = replace(spec, config={**spec.config, "chat_template": template})
    note = f"Inputs start with [gMASK]<sop>, are padded on the left with {pad}, and chats are ChatGLM3's."
    warnings = (
        f"{spec.name} encodes a turn's header and content differently together than apart, so the saved "
        f"chat template differs from encode_chat on content such as {miss!r}. Use only one of them."
        for miss in misses[:1]
    )
    return finish_edit(base, spec, Changes("chatglm3", rows, (note,)), warnings)


def _closest_template(tok: Tokenizer) -> tuple[str, list[str]]:
    """The chat template whose gaps best stand in for the dummy prefixes, and the probes that it misses."""

    def spaced(gap: str, text: str) -> str:
        bare = not text or gap == "none" or (gap == "metaspace" and text[0] in f" {SPACE}")
        return text if bare else f" {text}"

    def missed(gaps: tuple[str, ...]) -> Iterator[str]:
        for metadata, content in product(("", " a"), _PROBES):
            turn = "".join(map(spaced, gaps, (f"{metadata}\n", content)))
            rendered = tok.encode(f"[gMASK]<sop><|user|>{turn}<|assistant|>", allow_special=True)
            if rendered != tok.encode_chat([{"role": "user", "metadata": metadata, "content": content}]):
                yield content

    misses = {gaps: list(missed(gaps)) for gaps in product(_GAPS, repeat=2)}
    best, template = min(misses, key=lambda gaps: len(misses[gaps])), _TEMPLATE
    for name, gap in zip(("header", "content"), best, strict=True):
        template = template.replace(f"{name.upper()}_GAP", _GAPS[gap].replace("TEXT", name))
    return template, misses[best]
