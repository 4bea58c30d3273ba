"""What can be wrong with a corpus, or with a tokenizer or model for it, without any error showing.

`diagnose` reports it and `extend` warns of it. Nothing here changes a text unless the user asks.
"""
