"""Scores, tables, figures and the attention page. They are drawn from plain tokens, tensors and numbers."""
