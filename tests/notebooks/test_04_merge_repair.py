import re

from edit_checks import dead_ids, small
from notebook_runs import run_cells

import tokexp


def test_another_base_and_language(tmp_path):
    base = small("bytes").save(tmp_path / "base")
    tokexp.examples.toy([("x", "y")]).save(tmp_path / "out")
    text = run_cells(
        "04_merge_repair", tmp_path, tokenizer=base, corpus="example:vi", n_tokens=400, output_folder="out"
    )
    counts = re.search(r"Copying leaves (\d+) .* two-piece pass (\d+), and full repair (\d+)", text)
    copied, two_piece, full = map(int, counts.groups())
    assert copied > two_piece > full == 0
    saved = tokexp.load(tmp_path / "out")
    rows = len(saved) - len(small("bytes"))
    assert tokexp.load(tmp_path / "out.earlier-1").id_to_token(256) == "xy"
    assert "crosses a pre-tokenizer boundary" in text
    assert dead_ids(saved) == []
    assert f"builds {rows} of the {rows} new tokens" in text
