"""The transform as a file for `faiss.read_VectorTransform`."""

import numpy as np

from abtt.errors import require
from abtt.job.plain_form import plain_form
from abtt.maths.affine import AffineMap


def faiss_bytes(affine: AffineMap) -> bytes:
    matrix, bias = plain_form(affine, "a faiss VectorTransform")
    faiss = require("faiss", "export")
    linear = faiss.LinearTransform(affine.dim, affine.output_dim, True)
    faiss.copy_array_to_vector(matrix.T.astype(np.float32).ravel(), linear.A)
    faiss.copy_array_to_vector(bias.astype(np.float32), linear.b)
    linear.is_trained = True
    writer = faiss.VectorIOWriter()
    faiss.write_VectorTransform(linear, writer)
    return faiss.vector_to_array(writer.data).tobytes()
