"""The types that every layer shares: words, blocks and tables."""
