"""Edits of BPE models: continued training, and pruning."""
