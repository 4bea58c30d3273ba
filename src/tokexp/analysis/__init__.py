"""Measurements of tokenizers: audit, diagnose, budget_curve and compare."""
