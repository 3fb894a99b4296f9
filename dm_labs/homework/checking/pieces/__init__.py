"""One file for each piece: its formula, and `TESTS`, the list of functions that judge it.

A test takes a `Trial`. It raises `Wrong` with what it observed and the likely cause, or adds a note to the trial.
The first test that fails is reported. To add a cause, write a function and put it in the list.
"""
