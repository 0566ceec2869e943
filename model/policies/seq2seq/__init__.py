"""A recurrent encoder-decoder that is trained from scratch on the operator's data."""
