"""Published GPT-2 and BERT weights, moved into the lessons' classes."""
