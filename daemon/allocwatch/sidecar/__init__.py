"""The sidecar: connections, schedules, ring buffers, NVML and stores. It never imports torch."""
