"""Plain matrices, whose words are kept elsewhere."""
