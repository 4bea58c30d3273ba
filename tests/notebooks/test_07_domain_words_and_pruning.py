import sentencepiece
from edit_checks import small
from notebook_runs import run_cells

NAME = "07_domain_words_and_pruning"


def test_a_sentencepiece_base_and_a_file_of_words(tmp_path):
    base = small("sentencepiece").save(tmp_path / "base")
    (words := tmp_path / "words.txt").write_text("jäätis\nибупрофен\n", encoding="utf-8")
    text = run_cells(
        NAME, tmp_path, tokenizer=base, words=words, n_tokens=100, protect=None, output_folder="out"
    )
    assert "Of 2 terms, 0 were one token and 2 are now" in text
    assert "Removing 100 of 900 tokens" in text
    processor = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "out" / "tokenizer.model"))
    assert f"The result has {processor.get_piece_size()} ids, and the base 900" in text
    assert processor.encode_as_pieces("Jäätis ибупрофен") == ["▁Jäätis", "▁ибупрофен"]
