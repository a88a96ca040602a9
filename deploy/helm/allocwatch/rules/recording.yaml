# Each rule keeps the scrape's own labels (namespace, pod, node, cluster), whatever they are.
groups:
  - name: allocwatch.recording
    rules:
      # PyTorch's high-water mark sees between scrapes, and the hour bridges a workload that resets it.
      - record: device:allocwatch_allocated_peak_bytes:max1h
        expr: max_over_time(allocwatch_allocated_peak_bytes[1h]) and allocwatch_allocated_peak_bytes

      - record: device:allocwatch_headroom_bytes:1h
        expr: allocwatch_device_limit_bytes - device:allocwatch_allocated_peak_bytes:max1h

      - record: pod:allocwatch_headroom_bytes:min
        expr: min without (process, device) (device:allocwatch_headroom_bytes:1h)

      - record: pod:allocwatch_oom_forecast_seconds:min
        expr: min without (process, device) (allocwatch_oom_forecast_seconds)

      - record: pod:allocwatch_never_used_bytes:sum
        expr: |
          sum without (process, device) (
            clamp_min(sum without (pool) (allocwatch_reserved_bytes) - device:allocwatch_allocated_peak_bytes:max1h, 0)
          )

      - record: pod:allocwatch_reserved_bytes:sum
        expr: sum without (process, device, pool) (allocwatch_reserved_bytes)

      - record: pod:allocwatch_allocated_bytes:sum
        expr: sum without (process, device, pool) (allocwatch_allocated_bytes)

      - record: pod_kind:allocwatch_finding:count
        expr: count without (process, device) (allocwatch_finding)
