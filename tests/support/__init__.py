"""What tests share: made-up tables, oracles in plain NumPy, and real processes."""
