import json

import pytest
import tokenizers
from edit_checks import dead_ids, small
from support import GPT2, SMOLLM, byte_bpe, hub_file, loaded

import tokexp


def test_llama3_has_588_unreachable_tokens():
    tok = loaded("example:llama3")
    audit = tokexp.audit(tok)
    assert list(audit.unreachable) == dead_ids(tok)
    assert "588 unreachable" in repr(audit)
    assert audit.id_clashes == audit.missing_bytes == ()


def test_gpt2_and_mistral_are_sound():
    assert tokexp.audit(hub_file(GPT2)).findings == ()
    assert tokexp.audit(loaded("example:mistral")).findings == ()


def test_smollm2_lacks_21_bytes():
    audit = tokexp.audit(loaded(hub_file(SMOLLM)))
    assert (len(audit.missing_bytes), audit.unreachable) == (21, ())
    assert 0x04 in audit.missing_bytes


def test_each_kind_of_dead_token_is_told_apart():
    audit = tokexp.audit(byte_bpe(["b c", "a ."], extra=["abcd", "cafés", "<b>"], ignore_merges=True))
    assert (audit.unreachable, audit.crossing) == ((258, 259, 260), (257, 260))
    table = audit.table
    assert table.loc[0, ["parts", "detail"]].tolist() == [3, "merges stop at a|bc|d"]
    assert table.loc[table.problem == "never appears", "id"].tolist() == [259]
    assert "&lt;b&gt;" in audit._repr_html_()


def test_a_special_token_pushed_off_its_id(tmp_path):
    library = byte_bpe()
    library.add_special_tokens(["<s>"])
    library.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    content = json.loads(library.to_str())
    content["model"]["vocab"]["ab"] = 256
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(content))
    with pytest.warns(tokexp.TokexpWarning):
        audit = tokexp.audit(path)
    assert audit.id_clashes == (256,)
    assert audit.table.detail.str.contains("257").sum() == 2  # its declared id, and the post-processor's


def test_a_freshly_trained_unigram_has_no_findings():
    audit = tokexp.audit(small("unigram"))
    assert audit.findings == ()
    assert "0 unreachable" in repr(audit)
