"""Code for a model card: what a lab does around the network, where `transformers`' own pipeline does otherwise.

The labs never import these files. card.py copies one into the card, so each must run without dm_labs.
"""
