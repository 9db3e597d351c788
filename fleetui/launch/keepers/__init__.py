"""The small detached process that owns a run's terminal, and its mirroring sidecar."""
