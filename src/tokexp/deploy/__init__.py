"""Checking that a tokenizer gives the same ids in other programs, and exporting it for them."""
