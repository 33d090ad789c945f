import numpy as np


def all_but_the_top(table, components):
    """The map as a function of rows, in plain NumPy."""
    table = np.asarray(table, np.float64)
    mean = table.mean(axis=0)
    top = np.linalg.eigh(np.cov(table.T))[1][:, ::-1][:, :components]
    return lambda rows: (rows - mean) - (rows - mean) @ top @ top.T


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
