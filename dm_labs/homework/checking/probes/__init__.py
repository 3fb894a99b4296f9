"""One probe for each piece. A probe raises Wrong or Unchecked, or leaves notes on the bench, or passes."""
