"""Moments, spectra and the maps made from them. NumPy only, with no I/O."""
