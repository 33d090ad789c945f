"""Reads what is scored: published data sets, and the user's pairs, queries and judgements."""
