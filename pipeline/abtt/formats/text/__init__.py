"""A word and its numbers on each line, as GloVe and word2vec write them."""
