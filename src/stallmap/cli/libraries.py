"""Settings for the table libraries that suit a process of our own, and are read on import."""

import importlib
import os

_SETTINGS = {
    # OpenBLAS starts a thread a core, which spin while our own workers need the cores.
    "numpy": ("OPENBLAS_NUM_THREADS", "1"),
    # With one arena, what any of Polars's threads has freed serves all the others.
    "polars": ("_RJEM_MALLOC_CONF", "narenas:1"),
}
_REUSED_BYTES = 31 << 20


def import_libraries() -> None:
    """The environment is left as it was, since a training command may inherit it."""
    # Once glibc has freed a block of this size, it reuses smaller ones. Until then it hands each
    # big array back to the system, and the next pays a fault for every page.
    bytes(_REUSED_BYTES)
    for library, (name, value) in _SETTINGS.items():
        if name not in os.environ:
            os.environ[name] = value
            try:
                importlib.import_module(library)
            finally:
                del os.environ[name]
