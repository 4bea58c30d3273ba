"""Giving a model rows for a new tokenizer, and scoring the result. Only this part needs torch."""
