"""Load, build, compare, blame and tune; jobs and workers."""
