"""word2vec's binary records."""
