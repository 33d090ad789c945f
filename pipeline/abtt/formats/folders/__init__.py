"""Tables kept as many files: which of them hold the rows, and in what order."""
