"""Continued BPE training, which `extend` runs: from counted pre-tokens to ranked merges."""
