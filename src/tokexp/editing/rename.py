"""New names for special tokens, which keep their ids."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import replace

from tokexp import chat
from tokexp.changes import Change, Changes
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.special import check_new_names, name_warnings, with_promoted
from tokexp.errors import TokexpError
from tokexp.formats import hf_config, hf_rewrites
from tokexp.spec import RESERVED_NAME, USER_DEFINED, Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

_EXAMPLE = "{'<|reserved_special_token_0|>': '<dose>'}"
_TEMPLATE_SYNTAX = re.compile(r"""['"\\{}%#\r\n]""")
_ROLES = ("system", "user", "assistant", "user")


def rename_special_tokens(base: TokenizerLike, names: Mapping[str, str]) -> Tokenizer:
    """Give special tokens new names. Their ids, their roles and the vocabulary's size stay as they are.

    `names` maps old names to new ones, which replace them in the settings and chat templates too. A
    placeholder such as BERT's `[unused0]` becomes special.

        tok = tokexp.rename_special_tokens("example:llama3", {"<|reserved_special_token_0|>": "<dose>"})
    """
    base = load(base)
    if not isinstance(names, Mapping) or not names:
        raise TokexpError(f"names must be a dict such as {_EXAMPLE}, not {reprlib.repr(names)}.")
    ids = {old: _renamable_id(base, old) for old in names}
    check_new_names(base.spec, list(names.values()), freed=names)
    if len(set(names.values())) < len(names):
        raise TokexpError(f"names gives two tokens one name: {reprlib.repr(names)}. Give each its own.")
    spec = with_promoted(base.spec, {old: index for old, index in ids.items() if base.spec.ordinary[index]})
    # A class's default tokens, such as GPT-2's eos_token, are in no file until they are spelled out.
    settings = hf_config.settings(spec)
    roles = {key: name for key, name in settings.items() if isinstance(name, str) and name in names}
    spec = hf_rewrites.renamed(replace(spec, config={**roles, **spec.config}), names)
    spec = _with_templates_renamed(spec, base.spec, names)
    _check_chats(base, Tokenizer(spec), names)
    rows = tuple(Change("renamed", new, new, ids[old], f"it was {old}") for old, new in names.items())
    warnings = name_warnings(spec, list(names.values()))
    return finish_edit(base, spec, Changes("rename_special_tokens", rows), warnings, names=dict(names))


def _renamable_id(base: Tokenizer, name: str) -> int:
    index = base.token_to_id(name) if isinstance(name, str) else None
    if index is None:
        raise TokexpError(f"{base.spec.name} has no token {reprlib.repr(name)}. Give names as in {_EXAMPLE}.")
    is_placeholder = RESERVED_NAME.fullmatch(name) and not base.spec.rules.has_merges
    if not (index in base.spec.added_by_id or index in base.spec.ids_of_type(USER_DEFINED) or is_placeholder):
        raise TokexpError(
            f"{name!r} is an ordinary token of {base.spec.name}, which plain text needs. Rename a special or "
            "reserved one, or add one with tokexp.add_special_tokens."
        )
    return index


def _with_templates_renamed(spec: Spec, base: Spec, names: Mapping[str, str]) -> Spec:
    # Longer names go first, so that one which only contains a renamed name is left alone.
    holders = {token.content for token in base.added if any(old in token.content for old in names)}
    finder = re.compile("|".join(map(re.escape, sorted({*holders, *names}, key=len, reverse=True))))

    def new_name(found: re.Match[str]) -> str:
        name = names.get(found[0], found[0])
        if name != found[0] and _TEMPLATE_SYNTAX.search(name):
            raise TokexpError(
                f"{found[0]!r} is in the chat template, which would read {name!r} as code. Choose a name "
                "without quotes, braces, backslashes, % or #."
            )
        return name

    templates = spec.config.get("chat_template")
    if isinstance(templates, dict):
        templates = {key: finder.sub(new_name, text) for key, text in templates.items()}
    elif templates:
        templates = finder.sub(new_name, templates)
    return replace(spec, config={**spec.config, "chat_template": templates}) if templates else spec


def _check_chats(base: Tokenizer, new: Tokenizer, names: Mapping[str, str]) -> None:
    """A template may put a name together, as in `'<|' + role + '|>'`, where no renaming can follow."""
    markers = {*chat.GLM_PREFIX, *chat.GLM_MARKERS.values()}
    in_code = base.spec.presets.get(chat.PRESET) and not markers.isdisjoint(names)
    chats = ([{"role": role, "content": "a"} for role in _ROLES[first:]] for first in (0, 1))
    if in_code or any(_chat_ids(base, messages) != _chat_ids(new, messages) for messages in chats):
        raise TokexpError(
            f"The chat format of {base.spec.name} puts one of {reprlib.repr(list(names))} together by "
            "itself, so chats would lose that token. Leave its name as it is."
        )


def _chat_ids(tok: Tokenizer, messages: list[dict[str, str]]) -> list[int] | None:
    try:
        return tok.encode_chat(messages) if tok.spec.config.get("chat_template") else None
    except TokexpError:  # not every template takes a system message
        return None
