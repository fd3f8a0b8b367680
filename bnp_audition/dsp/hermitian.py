"""Small M × M Hermitian matrices, packed as M² real numbers.

Element `i * M + i` of a packed matrix A is A[i, i]. For i < j, element `i * M + j` is √2 Re A[i, j], and element
`j * M + i` is √2 Im A[i, j]. The dot product of two packed matrices is then tr(AB), so a quadratic form xᴴAx is
one real dot product with the packed xxᴴ.

The batched functions have the batch on the last axis, so that every inner loop vectorizes. Their matrices have
shape (M², batch), and their vectors have shape (2, M, batch), with the real parts before the imaginary parts.
"""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.dsp.jit import helper, inline, kernel
from bnp_audition.utils.array_types import Array

_SQRT2 = math.sqrt(2)


def pack_hermitian(matrices: Array) -> Array:
    """Return the packed form, of shape (..., M²), of the Hermitian `matrices` of shape (..., M, M)."""
    dimension = matrices.shape[-1]
    is_upper = np.triu(np.ones((dimension, dimension), bool))
    packed = np.where(is_upper, matrices.real, -matrices.imag) * np.where(np.eye(dimension), 1, _SQRT2)
    return packed.reshape(*matrices.shape[:-2], dimension * dimension)


def pack_outer_product(vectors: Array) -> Array:
    """Return the packed xxᴴ, of shape (..., M²), of the complex `vectors` of shape (..., M)."""
    return pack_hermitian(vectors[..., :, None] * vectors[..., None, :].conj())


@inline
def fill_outer_product(vector: Array, packed: Array) -> None:
    """Write xxᴴ of the complex `vector`, of shape (M,), to `packed`, of shape (M²,). This is for use in kernels."""
    dimension = len(vector)
    for i in range(dimension):
        packed[i * dimension + i] = vector[i].real ** 2 + vector[i].imag ** 2
        scaled = _SQRT2 * vector[i]
        for j in range(i + 1, dimension):
            product = scaled * vector[j].conjugate()
            packed[i * dimension + j] = product.real
            packed[j * dimension + i] = product.imag


@kernel
def update_inverse_rank_one(inverse: Array, vector: Array, sign: float, product: Array, outer_product: Array) -> float:
    """Replace A⁻¹ with (A + sign·xxᴴ)⁻¹ in place, by the formula of Sherman and Morrison (1950).

    Args:
        inverse: The packed A⁻¹, of shape (M²,).
        vector: The complex x, of shape (M,).
        sign: 1 for an update, or −1 for a downdate.
        product: A complex scratch buffer of shape (M,).
        outer_product: A real scratch buffer of shape (M²,).

    Returns:
        The change in log det A.
    """
    dimension = len(vector)
    for i in range(dimension):  # product = √2 A⁻¹x
        product[i] = _SQRT2 * inverse[i * dimension + i] * vector[i]
    for i in range(dimension):
        for j in range(i + 1, dimension):
            element = complex(inverse[i * dimension + j], inverse[j * dimension + i])
            product[i] += element * vector[j]
            product[j] += element.conjugate() * vector[i]
    determinant_ratio = 1.0
    for i in range(dimension):
        determinant_ratio += sign / _SQRT2 * (vector[i].conjugate() * product[i]).real
    fill_outer_product(product, outer_product)
    scale = 0.5 * sign / determinant_ratio
    for index in range(dimension * dimension):
        inverse[index] -= scale * outer_product[index]
    return math.log(determinant_ratio)


@helper
def apply_sweep_operator(packed: Array, invert: bool) -> Array:
    """Compute determinants, and optionally inverses, by the sweep operator (in-place Gauss-Jordan elimination).

    Args:
        packed: Positive definite matrices of shape (M², batch), which are overwritten.
        invert: If true, `packed` holds the inverses on return. Otherwise its content is undefined.

    Returns:
        The determinants, of shape (batch,).
    """
    dimension = round(math.sqrt(len(packed)))
    batch_size = packed.shape[1]
    determinants = np.ones(batch_size)
    pivot_reciprocal = np.empty(batch_size, packed.dtype)
    real = np.empty((dimension, batch_size), packed.dtype)
    imag = np.empty((dimension, batch_size), packed.dtype)
    # The constants have the matrices' dtype, so that float32 arithmetic is not promoted to float64.
    two = packed.dtype.type(2)
    one = two / two
    sqrt_half = np.sqrt(two) / two
    for pivot in range(dimension):
        first_row = 0 if invert else pivot + 1
        diagonal = packed[pivot * dimension + pivot]
        for n in range(batch_size):
            determinants[n] *= diagonal[n]
            pivot_reciprocal[n] = one / diagonal[n]
        for i in range(first_row, dimension):  # real + 1j * imag = √2 times the pivot's column
            row, column = min(i, pivot), max(i, pivot)
            sign = one if i < pivot else -one
            for n in range(batch_size):
                real[i, n] = packed[row * dimension + column, n]
                imag[i, n] = sign * packed[column * dimension + row, n]
        for i in range(first_row, dimension):
            if i == pivot:
                continue
            for n in range(batch_size):
                squared_magnitude = real[i, n] * real[i, n] + imag[i, n] * imag[i, n]
                packed[i * dimension + i, n] -= squared_magnitude * pivot_reciprocal[n] / two
            for j in range(i + 1, dimension):
                if j == pivot:
                    continue
                upper, lower = packed[i * dimension + j], packed[j * dimension + i]
                for n in range(batch_size):
                    scale = pivot_reciprocal[n] * sqrt_half
                    upper[n] -= scale * (real[i, n] * real[j, n] + imag[i, n] * imag[j, n])
                    lower[n] -= scale * (imag[i, n] * real[j, n] - real[i, n] * imag[j, n])
            if invert:
                for n in range(batch_size):
                    packed[i * dimension + pivot, n] *= pivot_reciprocal[n]
                    packed[pivot * dimension + i, n] *= pivot_reciprocal[n]
        for n in range(batch_size):
            diagonal[n] = -pivot_reciprocal[n]
    if invert:  # sweeping every pivot yields the negative of the inverse
        for index in range(dimension * dimension):
            for n in range(batch_size):
                packed[index, n] = -packed[index, n]
    return determinants


@kernel
def compute_log_determinants(packed: Array, invert: bool) -> Array:
    """Return the log-determinants, of shape (batch,). `packed` and `invert` are as in `apply_sweep_operator`."""
    return np.log(apply_sweep_operator(packed, invert))


@helper
def fill_outer_products(vectors: Array, packed: Array) -> None:
    """Write xxᴴ of each of `vectors`, of shape (2, M, batch), to `packed`, of shape (M², batch)."""
    _, dimension, batch_size = vectors.shape
    real, imag = vectors[0], vectors[1]
    sqrt2 = np.float32(_SQRT2)
    for i in range(dimension):
        for n in range(batch_size):
            packed[i * dimension + i, n] = real[i, n] * real[i, n] + imag[i, n] * imag[i, n]
        for j in range(i + 1, dimension):
            upper, lower = packed[i * dimension + j], packed[j * dimension + i]
            for n in range(batch_size):
                upper[n] = sqrt2 * (real[i, n] * real[j, n] + imag[i, n] * imag[j, n])
                lower[n] = sqrt2 * (imag[i, n] * real[j, n] - real[i, n] * imag[j, n])


@kernel
def make_loaded_outer_products(vectors: Array, trace: float, diagonal_loading: float) -> Array:
    """Return trace · xxᴴ / ‖x‖² + diagonal_loading · I for each vector, as float32 of shape (M², batch).

    Args:
        vectors: The vectors x, of shape (2, M, batch).
        trace: The trace of each outer product before loading.
        diagonal_loading: The value that is added to each diagonal element.
    """
    _, dimension, batch_size = vectors.shape
    packed = np.empty((dimension * dimension, batch_size), np.float32)
    squared_norm = np.zeros(batch_size, np.float32)
    fill_outer_products(vectors, packed)
    for m in range(dimension):
        for n in range(batch_size):
            squared_norm[n] += packed[m * dimension + m, n]
    for index in range(dimension * dimension):
        loading = np.float32(diagonal_loading if index % (dimension + 1) == 0 else 0)
        for n in range(batch_size):
            packed[index, n] = packed[index, n] * np.float32(trace) / (squared_norm[n] + np.float32(1e-30)) + loading
    return packed


@helper
def multiply_matrix_vector(packed: Array, vectors: Array, product: Array) -> None:
    """Compute Ax for each matrix and vector of a batch.

    Args:
        packed: The matrices A, of shape (M², batch).
        vectors: The vectors x, of shape (2, M, batch).
        product: The output, of shape (2, M, batch).
    """
    _, dimension, batch_size = vectors.shape
    sqrt_half = np.float32(1 / _SQRT2)
    for i in range(dimension):
        real, imag = product[0, i], product[1, i]
        for n in range(batch_size):
            diagonal = packed[i * dimension + i, n]
            real[n], imag[n] = diagonal * vectors[0, i, n], diagonal * vectors[1, i, n]
        for j in range(dimension):
            if j == i:
                continue
            row, column = min(i, j), max(i, j)
            upper, lower = packed[row * dimension + column], packed[column * dimension + row]
            imag_scale = sqrt_half if i < j else -sqrt_half
            for n in range(batch_size):
                real[n] += sqrt_half * upper[n] * vectors[0, j, n] - imag_scale * lower[n] * vectors[1, j, n]
                imag[n] += sqrt_half * upper[n] * vectors[1, j, n] + imag_scale * lower[n] * vectors[0, j, n]
