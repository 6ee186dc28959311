"""Running passes over a source: on threads or dask, with checkpoints and progress."""
