"""The BLAS thread limit, which leaves the other CPU cores to the robot's other processes."""

import os


def limit_blas_threads() -> None:
    """Limit BLAS to one thread, unless the environment sets a limit. Call this before NumPy is imported.

    The package's matrices are too small to gain from multithreading, and idle BLAS threads busy-wait.
    """
    for variable_name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(variable_name, "1")
