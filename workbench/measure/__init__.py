"""Error and task metrics, latency statistics and per-layer probes."""
