"""Edits, one file for each verb. Each returns a new tokenizer with a record of its changes.

Imports point one way: `core`, then `bpe` and `lookup`, `algorithms`, `training`, and last the verbs.
"""
