"""Finding a model's tensors that have a row for each token, and making their resized versions."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple, TypeVar

import torch
from tokenizers import normalizers
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from tokexp.errors import TokexpError
from tokexp.model import meta, ranges, settings
from tokexp.model.assignments import Assignment
from tokexp.model.rows import RowPlan
from tokexp.tokenizer import Tokenizer

Model = TypeVar("Model", bound=nn.Module)

_ROWS_AT_ONCE = 8_192  # bounds the temporary copies of a large matrix
_TRIAL_GROWTH = 1 << 16  # A round number suits architectures that split their rows into groups.


class Slot(NamedTuple):
    """A parameter or buffer with an axis indexed by token id. A tied weight fills several slots."""

    path: str  # the module's name within the model
    module: nn.Module
    name: str
    axis: int
    extra: int  # rows that follow the vocabulary's, such as the 8 of Llama 3.2 Vision's input table
    is_padded: bool  # False if the tensor ends at the last id even where the others have padding rows

    @property
    def tensor(self) -> Tensor:
        return getattr(self.module, self.name)


def transformer_of(model: nn.Module) -> PreTrainedModel:
    """The transformers model that reads the token ids: `model` itself, or a SentenceTransformer's own."""
    if any(kind.__module__.startswith("sentence_transformers.") for kind in type(model).__mro__):
        model = next((each for each in model.modules() if isinstance(each, PreTrainedModel)), model)
    if not isinstance(model, PreTrainedModel):
        raise TokexpError(
            f"model must be a transformers model or a SentenceTransformer around one, not {model!r:.60}. "
            "Load one with AutoModelForCausalLM.from_pretrained, and merge or unwrap any adapter around it."
        )
    try:
        table = model.get_input_embeddings()
    except NotImplementedError:
        table = None
    if not isinstance(table, nn.Embedding):
        raise TokexpError(
            f"{type(model).__name__} has no plain table of token embeddings. Give a text model, and merge "
            "any adapter into it first."
        )
    return model


def shared_copy(model: Model) -> Model:
    """A copy with its own modules and configs, but the same tensors. Resizing one leaves the other alone."""
    shared: list[object] = [*model.parameters(), *model.buffers()]
    for module in model.modules():
        shared += [value for value in vars(module).values() if isinstance(value, Tensor)]
        shared.append(getattr(getattr(module, "_hf_hook", None), "weights_map", None))  # offloaded weights
    if any(hasattr(module, "layers_are_rescaled") for module in model.modules()):
        shared = []  # RWKV divides its weights in place when it first runs, so each copy would divide them.
    return copy.deepcopy(model, {id(each): each for each in shared})


def new_tokenizer(model: nn.Module, new: Tokenizer) -> list[Assignment]:
    """Changes that make a SentenceTransformer read `new`, with its own length limit, padding and casing."""
    changes = []
    for module in model.modules():
        for name, old in vars(module).items():
            if isinstance(old, PreTrainedTokenizerBase):
                tok = new.to_hf()
                for setting in ("model_max_length", "padding_side", "truncation_side", "model_input_names"):
                    setattr(tok, setting, getattr(old, setting))
                tok.pad_token = tok.pad_token or tok.eos_token
                if getattr(module, "do_lower_case", False):
                    steps = [normalizers.Lowercase(), tok.backend_tokenizer.normalizer]
                    tok.backend_tokenizer.normalizer = normalizers.Sequence(list(filter(None, steps)))
                changes.append(Assignment(module, name, tok))
    return changes


def is_tied(model: PreTrainedModel) -> bool:
    head = model.get_output_embeddings()
    return head is not None and head.weight is model.get_input_embeddings().weight


def can_untie(model: PreTrainedModel) -> bool:
    """Whether the config can say that the head is untied. `tie_word_embeddings=False` ends every tie.

    BART, T5 and Zamba2 tie more than the head.
    """
    return not any(
        _without_head(model, part, part.get_expanded_tied_weights_keys()) for part in _parts(model)
    )


def untied(model: PreTrainedModel) -> list[Assignment]:
    """Changes that give the head a weight of its own, and leave every other tie in place.

    Unless `can_untie`, the config stays as it is. transformers still loads a head apart if its values differ.
    """
    head, changes = model.get_output_embeddings(), []
    for part in _parts(model):
        ties = _without_head(model, part, part.get_expanded_tied_weights_keys())
        all_ties = _without_head(model, part, part.all_tied_weights_keys)
        changes += [
            Assignment(part, "_tied_weights_keys", ties),
            Assignment(part, "all_tied_weights_keys", all_ties),
        ]
    if can_untie(model):
        configs = model.config, model.config.get_text_config()
        changes += [Assignment(config, "tie_word_embeddings", False) for config in configs]
    others = (module for module in model.modules() if module is not head)
    shared = {id(each) for module in others for each in module.parameters(recurse=False)}
    for name, old in head.named_parameters(recurse=False):  # BERT's head shares its bias too.
        if id(old) in shared:
            changes.append(Assignment(head, name, nn.Parameter(old.detach().clone(), old.requires_grad)))
    return changes


def _parts(model: PreTrainedModel) -> list[PreTrainedModel]:
    """The model, and the models inside it whose ties depend on the same configs."""
    configs = id(model.config), id(model.config.get_text_config())
    return [
        each for each in model.modules() if isinstance(each, PreTrainedModel) and id(each.config) in configs
    ]


def _without_head(model: PreTrainedModel, part: nn.Module, ties: Mapping[str, str]) -> dict[str, str]:
    head = model.get_output_embeddings()
    paths = {path for path, module in part.named_modules(remove_duplicate=False) if module is head}
    return dict(tie for tie in ties.items() if paths.isdisjoint(name.rpartition(".")[0] for name in tie))


def find_slots(model: PreTrainedModel) -> list[Slot]:
    """Every tensor that grows when the model is built for a larger vocabulary."""
    kind, table, head = type(model).__name__, model.get_input_embeddings(), model.get_output_embeddings()
    if head is not None and not isinstance(head, nn.Linear):
        raise TokexpError(
            f"The head of this {kind} is a {type(head).__name__}, not a Linear. If that is an adapter, merge "
            "it first. Otherwise tokexp cannot resize this model."
        )
    found = list(_growing(model))
    for module in table, head:
        if module is not None and not any(slot.module is module for slot in found):
            raise TokexpError(
                f"{kind} has a {type(module).__name__} of {len(module.weight):,} rows that does not follow "
                "its config's vocab_size. tokexp resizes only models with one vocabulary."
            )
    for slot in found:
        require_readable(slot.tensor, is_weight=slot.name == "weight")
    return found


def _growing(model: PreTrainedModel) -> Iterator[Slot]:
    rows = settings.row_count(model)
    trial_ids, trial_rows = rows + _TRIAL_GROWTH, rows + 2 * _TRIAL_GROWTH
    changes = list(settings.new_sizes(model, rows, trial_rows, trial_ids))
    old_sizes = {getattr(config, name) for config, name, _ in changes}
    before, after = (meta.shapes(meta.build_meta_model(model, each)) for each in ((), changes))
    modules = dict(model.named_modules(remove_duplicate=False))
    for full_name, shape in after.items():
        if (old_shape := before.get(full_name, ())) == shape:
            continue
        path, _, name = full_name.rpartition(".")
        axes = [axis for axis, (old, new) in enumerate(zip(old_shape, shape, strict=False)) if old != new]
        if len(axes) == 1 and isinstance(getattr(modules.get(path), name, None), Tensor):
            axis, is_padded = axes[0], shape[axes[0]] >= trial_rows
            extra = shape[axis] - (trial_rows if is_padded else trial_ids)
            if extra >= 0 and old_shape[axis] - extra in old_sizes:
                yield Slot(path, modules[path], name, axis, extra, is_padded)
                continue
        raise TokexpError(
            f"{type(model).__name__}'s {full_name} depends on the size of the vocabulary, but is no plain "
            "table with a row for each token. If the model has adapters or is quantized, load it without. "
            "Otherwise tokexp cannot resize it."
        )


def require_readable(tensor: Tensor, *, is_weight: bool = True) -> None:
    is_quantized = is_weight and isinstance(tensor, nn.Parameter) and tensor.element_size() < 2
    if tensor.is_meta or is_quantized or type(tensor) not in (Tensor, nn.Parameter):
        raise TokexpError(
            "The model's embeddings are offloaded, sharded or quantized. Load it whole and unquantized. "
            "After a resize you can save it, and load that as you did."
        )


def empty_rows(model: PreTrainedModel, ids: Collection[int]) -> set[int]:
    """Those of `ids` whose input row is nearly zero, as weight decay leaves one that is never read."""
    require_readable(model.get_input_embeddings().weight)
    table = model.get_input_embeddings().weight.detach()
    listed = [index for index in ids if index < len(table)]
    typical = table[:: len(table) // 1000 + 1].float().norm(dim=1).median()
    return set(compress(listed, (table[listed].float().norm(dim=1) < 0.1 * typical).tolist()))


def new_row_count(model: PreTrainedModel, plan: RowPlan, multiple_of: int) -> int:
    """The size of the resized vocabulary. An edit's new tokens use up padding rows before any are added.

    A `multiple_of` that holds every id is the exact result, which lets a draft model match its target.
    """
    old_rows = settings.row_count(model)
    keeps_padding = multiple_of < plan.new_size and not plan.is_foreign
    rows = old_rows if keeps_padding and plan.old_size <= plan.new_size <= old_rows else plan.new_size
    rows = max(rows, ranges.rows_needed(model, plan, old_rows))
    return rows + -rows % multiple_of


@torch.no_grad()
def resized(
    model: PreTrainedModel, plan: RowPlan, rows: int, *, use_pieces: bool, untie: bool = False
) -> list[Assignment]:
    """New tensors for every slot. Under `untie` the head gets rows of its own: apply `untied` afterwards."""
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    made: dict[tuple[int, bool], Tensor] = {}
    changes = []
    for slot in find_slots(model):
        old = slot.tensor
        key = id(old), untie and slot.module is head and slot.name == "weight"
        if key not in made:
            is_side_table = isinstance(slot.module, nn.Embedding) and old is not table.weight
            new = _new_rows(slot, plan, rows if slot.is_padded else plan.new_size, use_pieces, is_side_table)
            made[key] = nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new
        changes.append(Assignment(slot.module, slot.name, made[key]))
        changes += _size_attributes(slot, plan, made[key].shape[slot.axis])
    return [*changes, *ranges.resized(model, plan, settings.row_count(model), made[id(table.weight), False])]


def _size_attributes(slot: Slot, plan: RowPlan, rows: int) -> Iterator[Assignment]:
    """The attributes in which PyTorch's own modules repeat their weight's size."""
    module = slot.module
    if isinstance(module, nn.Linear) and slot.name == "weight":
        yield Assignment(module, ("out_features", "in_features")[slot.axis], rows)
    elif isinstance(module, nn.Embedding):
        yield Assignment(module, "num_embeddings", rows)
        # This row never gets a gradient, so it must not come to mean another token.
        if (index := module.padding_idx) is not None:
            is_spare = index < rows and index not in plan.pieces and plan.in_place
            yield Assignment(module, "padding_idx", plan.kept.get(index, index if is_spare else None))


def _new_rows(slot: Slot, plan: RowPlan, size: int, use_pieces: bool, is_side_table: bool) -> Tensor:
    """The slot's tensor with `size` rows for the new vocabulary, followed by its extra rows."""
    old, extra = slot.tensor.movedim(slot.axis, 0), slot.extra
    flat = old.reshape(len(old), -1)
    # The rows to copy. A renamed token whose row was never trained is both kept and new, and counts as new.
    source = {new: index for index, new in plan.kept.items() if index < len(flat) and new not in plan.pieces}
    if is_side_table:  # Gemma 3n's per-layer table stops short, and the ids past its end read its first row.
        source = dict.fromkeys(plan.kept.values(), 0) | source
    if plan.in_place or (plan.old_size == plan.new_size and plan.keeps_ids):  # Padding keeps its rows too.
        source |= {index: index for index in range(min(size, len(flat) - extra)) if index not in plan.pieces}
    source |= {new: index for new, index in plan.copies.items() if index < len(flat)}
    source |= {size + step: len(flat) - extra + step for step in range(extra)}
    spelled = {
        index: [each if each < len(flat) else 0 for each in pieces]
        for index, pieces in plan.pieces.items()
        if pieces and use_pieces
    }
    known = flat[: plan.old_size]
    if flat.is_floating_point():
        exact = torch.promote_types(flat.dtype, torch.float32)
        mean = torch.stack([part.sum(0, dtype=exact) for part in known.split(_ROWS_AT_ONCE)]).sum(0)
        mean /= len(known)
        new = mean.to(flat.dtype).expand(size + extra, -1).clone()
        ids, groups = list(spelled), list(spelled.values())
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            new[ids[some]] = means(flat, groups[some]).to(flat.dtype)
    else:
        # Whole numbers, such as the experts that a token is routed to, have no mean. A new token takes
        # those of its last piece, and without pieces the old rows are dealt out in turn.
        new = known[torch.arange(size + extra, device=flat.device) % len(known)]
        source |= {index: pieces[-1] for index, pieces in spelled.items()}
    for pairs in torch.tensor(list(source.items()), device=flat.device).view(-1, 2).split(_ROWS_AT_ONCE):
        new[pairs[:, 0]] = flat[pairs[:, 1]]
    return new.reshape(len(new), *old.shape[1:]).movedim(0, slot.axis).contiguous()


def means(matrix: Tensor, groups: Sequence[Sequence[int]]) -> Tensor:
    """The mean of each group of rows, in at least float32. An empty group gives zeros."""
    exact = torch.promote_types(matrix.dtype, torch.float32)
    sums = matrix.new_zeros(len(groups), matrix.shape[1], dtype=exact)
    # One position at a time: MPS has no embedding_bag, and index_add_ sums in no fixed order on a GPU.
    members = [number for number, group in enumerate(groups) if group]
    for place in range(max(map(len, groups), default=0)):
        members = [number for number in members if len(groups[number]) > place]
        sums[members] += matrix[[groups[number][place] for number in members]].to(exact)
    return sums / sums.new_tensor([len(group) or 1 for group in groups])[:, None]
