"""Special tokens: by name, and in numbered families such as `<user_id_0>`, `<user_id_1>`, ..."""

import re
import reprlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from tokexp import bytemap
from tokexp.changes import Change, Changes
from tokexp.editing.core.append import check_room
from tokexp.editing.core.notes import LAST_BEFORE_TIMESTAMPS, finish_edit
from tokexp.errors import TokexpError, by_name, plural, true_or_false, whole_number
from tokexp.formats import hf_config, hf_rewrites, hf_stages
from tokexp.formats.hf_stages import Stage
from tokexp.formats.sentencepiece_model import with_control_rows
from tokexp.spec import MAX_TOKEN_CHARS, AddedToken, Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load

_MEMBER = re.compile(r"<([^\s<>]+)_(0|[1-9][0-9]*)>")
_TEMPLATE_SETTINGS = ("add_bos_token", "add_eos_token")
_SPECIAL = AddedToken(0, "")


def add_special_tokens(
    base: TokenizerLike, names: Iterable[str] | Mapping[str, str | Iterable[str]], *, special: bool = True
) -> Tokenizer:
    """Add special tokens after the last id, in the order given. Plain text encodes as before.

    `names` is a list of names or, as in transformers, a dict that gives each a role. A name that is a special
    token already keeps its id. A name that is an ordinary token is an error.

    With `special=False` they are tags such as `<think>`, as from transformers' `add_tokens`: they are matched
    in any text, and decoding keeps them.

        tok = tokexp.add_special_tokens("example:mistral", {"pad_token": "<|pad|>"})
    """
    base, special = load(base), true_or_false("special", special)
    listed, roles = _names_and_roles(names)
    if roles and not special:
        raise TokexpError(f"A {next(iter(roles))} must be special. With special=False, give names as a list.")
    spec = base.spec
    spec, rows = with_named_tokens(spec, listed, roles.values()) if special else _with_tags(spec, listed)
    spec = hf_rewrites.with_roles(spec, roles, hf_config.settings(spec)) if roles else spec
    warnings = name_warnings(spec, [row.token for row in rows if row.action == "added"])
    arguments: dict[str, object] = {"names": [row.token for row in rows], "special": special}
    arguments |= {"roles": roles} if roles else {}
    return finish_edit(base, spec, Changes("add_special_tokens", rows), warnings, None, **arguments)


def _with_tags(spec: Spec, names: Sequence[str]) -> tuple[Spec, tuple[Change, ...]]:
    """As in `add_tokens`, a name that the vocabulary has keeps its id, and is now matched before all else."""
    _check_form(names)
    names, added = list(dict.fromkeys(map(str, names))), spec.added_ids
    known = {name: spec.vocab[name] for name in names if name in spec.vocab and not spec.rules.misreads(name)}
    tag = AddedToken(0, "", special=False, normalized=spec.sentencepiece is None)
    spec = with_promoted(spec, {name: known[name] for name in known if name not in added}, tag)
    known |= {name: added[name] for name in names if name in added}
    spec, rows = _appended(spec, [name for name in names if name not in known], "tag", tag)
    return spec, (*rows, *(Change("skipped", name, name, known[name], "a token already") for name in known))


def _names_and_roles(names: object) -> tuple[list[Any], dict[str, str]]:
    if not isinstance(names, Mapping):
        return _listed(names), {}
    listed, roles = [], {}
    for key, value in names.items():
        if key in ("additional_special_tokens", "extra_special_tokens"):
            listed += _listed(value)
        elif key in hf_config.ROLES:
            listed.append(value)
            roles[key] = value
        else:
            raise TokexpError(
                f"names must be a list, or a dict by role, and {reprlib.repr(key)} is no role. The roles are "
                f"{', '.join(hf_config.ROLES)} and additional_special_tokens."
            )
    return _listed(listed), roles


def _listed(names: object) -> list[Any]:
    if isinstance(names, str | bytes | Mapping) or not isinstance(names, Iterable):
        raise TokexpError(f"names must be a list such as ['<tool>', '</tool>'], not {reprlib.repr(names)}.")
    listed = sorted(names, key=str) if isinstance(names, Set) else list(names)  # a set's order is arbitrary
    if not listed:
        raise TokexpError("names is empty. Give at least one, such as ['<tool>'].")
    return listed


def add_id_families(base: TokenizerLike, families: Mapping[str, int]) -> Tokenizer:
    """Add numbered special tokens: `{"user_id": 50}` gives `<user_id_0>` to `<user_id_49>`.

    Families follow the last id in the order given, each from its highest number down, as in T5 and P5. A
    family that the base already has keeps its ids, and must be given with its present size.

        p5 = tokexp.add_id_families("google-t5/t5-small", {"extra_id": 100, "user_id": 50})
    """
    base = load(base)
    sizes = _checked_sizes(families)
    spec, present = base.spec, _numbers(base.spec)
    rows: list[Change] = []
    notes: list[str] = []
    warnings: list[str] = []
    for family, size in sizes.items():
        if family in present:
            if len(present[family]) != size or max(present[family]) != size - 1:
                raise TokexpError(
                    f"{spec.name} already has {_extent(family, present[family])}, which conflicts with a "
                    f"size of {size:,}: resizing would move ids. Give that size, leave the family out, or "
                    "start from a tokenizer without it."
                )
            notes.append(f"{spec.name} already had {_extent(family, present[family])}. They keep their ids.")
        elif size:
            check_room(spec, size)
            names = [f"<{family}_{number}>" for number in reversed(range(size))]
            spec, added = _appended(spec, names, f"family {family}")
            rows += added
            notes.append(f"{names[-1]} is id {added[-1].id} and {names[0]} is id {added[0].id}.")
            warnings += name_warnings(spec, names[-1:])
    if template := _t5_template(spec):
        spec = with_template(spec, template)
        notes.append("The base had no template for model inputs. As in T5, each text now ends in EOS.")
    changes = Changes("add_id_families", tuple(rows), tuple(notes))
    return finish_edit(base, spec, changes, warnings, families=sizes)


def family_id(tok: TokenizerLike, family: str, number: int) -> int:
    """The id of `<family_number>`. A number outside the family is an error, never another family's id.

    tokexp.family_id(p5, "user_id", 3)
    """
    tok = load(tok)
    name = f"<{family}_{whole_number('number', number, minimum=0)}>"
    if (token_id := tok.token_to_id(name)) is None:
        families = "; ".join(_extent(*each) for each in _numbers(tok.spec).items())
        raise TokexpError(f"{tok.spec.name} has no {name}. It has {families or 'no id families: add them'}.")
    return token_id


def family_of(tok: TokenizerLike, token_id: int) -> tuple[str, int] | None:
    """The (family, number) of an id, or None for an id of no family.

    tokexp.family_of(p5, 32146)
    """
    member = _MEMBER.fullmatch(load(tok).id_to_token(token_id))
    return (member[1], int(member[2])) if member else None


def with_named_tokens(
    spec: Spec, names: Sequence[str], unlisted: Collection[str] = ()
) -> tuple[Spec, tuple[Change, ...]]:
    """`spec` with the special tokens that it lacks, and a row of `.changes` for each name.

    They are listed among transformers' additional special tokens too, except for those in `unlisted`.
    """
    _check_form(names)
    names = list(dict.fromkeys(map(str, names)))
    special = {token.content: token.id for token in spec.added if token.special}
    new = [name for name in names if name not in special]
    spec, added = _appended(spec, new, "special token")
    old = [name for name in names if name in special]
    kept = [Change("skipped", name, name, special[name], "already special") for name in old]
    listed = list(spec.config.get("additional_special_tokens", ()))
    listed += [name for name in new if name not in unlisted]
    # Whisper's class takes the id after the last of this list for its first timestamp.
    listed.sort(key=lambda name: name == LAST_BEFORE_TIMESTAMPS)
    return replace(spec, config={**spec.config, "additional_special_tokens": listed}), (*added, *kept)


def with_template(spec: Spec, template: Stage) -> Spec:
    """`spec` with another post-processor, and without the settings that described the old one."""
    config = {key: value for key, value in spec.config.items() if key not in _TEMPLATE_SETTINGS}
    return replace(hf_rewrites.with_stages(spec, post_processor=template), config=config)


def with_promoted(spec: Spec, ids: Mapping[str, int], like: AddedToken = _SPECIAL) -> Spec:
    """`spec` with these tokens of its vocabulary as added tokens too. They get the flags of `like`."""
    promoted = (replace(like, id=index, content=name, in_vocab=True) for name, index in ids.items())
    return replace(spec, added=tuple(sorted((*spec.added, *promoted), key=lambda token: token.id)))


def _appended(
    spec: Spec, names: Sequence[str], reason: str, like: AddedToken = _SPECIAL
) -> tuple[Spec, list[Change]]:
    """`spec` with these added tokens after its last id. They get the flags of `like`."""
    check_room(spec, len(names))
    check_new_names(spec, names)
    added = [replace(like, id=index, content=name) for index, name in enumerate(names, len(spec.tokens))]
    grown = with_control_rows(replace(spec, tokens=(*spec.tokens, *names), added=(*spec.added, *added)))
    return grown, [Change("added", new.content, new.content, new.id, reason) for new in added]


def _check_form(names: Sequence[str]) -> None:
    for name in names:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_TOKEN_CHARS or "\0" in name:
            raise TokexpError(
                f"A special token's name must be a str of 1 to {MAX_TOKEN_CHARS:,} characters without NUL, "
                f"not {reprlib.repr(name)}."
            )


def check_new_names(spec: Spec, names: Sequence[str], freed: Iterable[str] = ()) -> None:
    """Refuse names that a special token cannot have. Those of `freed` are about to become available."""
    _check_form(names)
    bytemap.utf8("".join(names))  # refuses a lone surrogate
    taken = set(spec.tokens).difference(freed)
    special = {token.content for token in spec.added if token.special}
    for name in names:
        if name in taken and name in special:
            raise TokexpError(f"{spec.name} has a special token {name!r} already. Choose another name.")
        if name in taken or spec.spell(name) in taken:
            raise TokexpError(
                f"{name!r} is an ordinary token of {spec.name}, so plain text would produce the special id. "
                f"Choose another name, such as '<|{name.strip('<|> ')}|>'."
            )


def name_warnings(spec: Spec, names: Sequence[str]) -> Iterator[str]:
    """What Hugging Face's libraries will do to some names."""
    if words := [name for name in names if name.isalpha()]:
        yield (
            f"transformers finds added tokens in plain text, so {words[0]!r} will match inside longer "
            f"words. A name such as '<{words[0]}>' avoids that, and tokexp.add_words adds real words."
        )
    if garbled := [name for name in names if spec.rules.misreads(name)]:
        yield (
            f"In transformers {garbled[0]!r} will not decode intact: the decoder takes some of its "
            "characters for the vocabulary's spelling of bytes or spaces. An ASCII name avoids that."
        )


def _checked_sizes(families: Mapping[str, int]) -> dict[str, int]:
    sizes = by_name("families", families, "{'user_id': 50}")
    for family in families:
        if not isinstance(family, str) or not re.fullmatch(r"[^\s<>\0]{1,200}", family):
            raise TokexpError(
                f"{reprlib.repr(family)} cannot name a family. Use up to 200 characters without spaces or "
                "angle brackets, such as 'user_id'."
            )
    return {name: whole_number(f"The size of {name!r}", size, minimum=0) for name, size in sizes.items()}


def _numbers(spec: Spec) -> dict[str, list[int]]:
    """The numbers that each family has. Names alone tell, so families from any source are found."""
    numbers = defaultdict(list)
    for member in filter(None, map(_MEMBER.fullmatch, filter(None, spec.tokens))):
        numbers[member[1]].append(int(member[2]))
    return dict(numbers)


def _extent(family: str, numbers: Sequence[int]) -> str:
    return f"{plural(len(numbers), 'token')} from <{family}_{min(numbers)}> to <{family}_{max(numbers)}>"


def _t5_template(spec: Spec) -> Stage | None:
    """`$A </s>` and `$A </s> $B </s>` for a model of T5's kind in a bare .model, which cannot say so."""
    if spec.sentencepiece is None or spec.pipeline.get("post_processor"):
        return None
    config = hf_config.settings(spec)
    if spec.rules.has_merges and config.get("bos_token"):
        return None
    eos = {token.content: token.id for token in spec.added if token.content == config.get("eos_token")}
    return hf_stages.template({}, eos)
