# For `promtool test rules`.
rule_files:
  - ../../deploy/helm/allocwatch/rules/recording.yaml

tests:
  - name: two ranks, of which one resets its peak and the other then exits
    interval: 1m
    input_series:
      - {series: 'allocwatch_allocated_peak_bytes{pod="a", process="rank0", device="cuda:0"}', values: 700 100x70}
      - {series: 'allocwatch_device_limit_bytes{pod="a", process="rank0", device="cuda:0"}', values: 1000x71}
      - {series: 'allocwatch_reserved_bytes{pod="a", process="rank0", device="cuda:0", pool="large"}', values: 780x71}
      - {series: 'allocwatch_reserved_bytes{pod="a", process="rank0", device="cuda:0", pool="small"}', values: 20x71}
      - {series: 'allocwatch_allocated_bytes{pod="a", process="rank0", device="cuda:0", pool="large"}', values: 50x71}
      - {series: 'allocwatch_allocated_bytes{pod="a", process="rank0", device="cuda:0", pool="small"}', values: 5x71}
      - {series: 'allocwatch_oom_forecast_seconds{pod="a", process="rank0", device="cuda:0"}', values: 900x71}
      - {series: 'allocwatch_finding{pod="a", process="rank0", device="cuda:0", kind="leak"}', values: 1x71}
      # This one has emptied its cache, so it has reserved less than its peak.
      - {series: 'allocwatch_allocated_peak_bytes{pod="a", process="rank1", device="cuda:1"}', values: 950x5 stale}
      - {series: 'allocwatch_device_limit_bytes{pod="a", process="rank1", device="cuda:1"}', values: 1000x5 stale}
      - {series: 'allocwatch_reserved_bytes{pod="a", process="rank1", device="cuda:1", pool="large"}', values: 400x5 stale}
      - {series: 'allocwatch_oom_forecast_seconds{pod="a", process="rank1", device="cuda:1"}', values: 60x5 stale}
      - {series: 'allocwatch_finding{pod="a", process="rank1", device="cuda:1", kind="leak"}', values: 1x5 stale}
    promql_expr_test:
      - expr: '{__name__=~"pod.*"}'
        eval_time: 5m
        exp_samples:
          - {labels: 'pod:allocwatch_headroom_bytes:min{pod="a"}', value: 50}
          - {labels: 'pod:allocwatch_oom_forecast_seconds:min{pod="a"}', value: 60}
          - {labels: 'pod:allocwatch_never_used_bytes:sum{pod="a"}', value: 100}
          - {labels: 'pod:allocwatch_reserved_bytes:sum{pod="a"}', value: 1200}
          - {labels: 'pod:allocwatch_allocated_bytes:sum{pod="a"}', value: 55}
          - {labels: 'pod_kind:allocwatch_finding:count{pod="a", kind="leak"}', value: 2}
      - expr: '{__name__=~"device.*"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'device:allocwatch_allocated_peak_bytes:max1h{pod="a", process="rank0", device="cuda:0"}', value: 700}
          - {labels: 'device:allocwatch_headroom_bytes:1h{pod="a", process="rank0", device="cuda:0"}', value: 300}
      - expr: pod:allocwatch_never_used_bytes:sum
        eval_time: 70m
        exp_samples:
          - {labels: 'pod:allocwatch_never_used_bytes:sum{pod="a"}', value: 700}
