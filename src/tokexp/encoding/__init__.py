"""Text to ids and back.

Start with `reference`, which is BPE in a dozen lines of plain Python. `trace` records its steps, and
`bpe_kernel` is the same loop jitted. `encoder` is what `Tokenizer.encode` calls: it hands BPE models to the
engine in `fast`, and all others to their own library.
"""
