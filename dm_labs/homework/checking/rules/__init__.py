"""Tests that several pieces share. Each takes a `Trial`, and raises an error of outcomes.py if it does not pass."""
