"""Files that come beside a table: vocabularies and counts."""
