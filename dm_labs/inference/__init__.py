"""Decoding and sampling: from a network to the tokens that it writes."""
