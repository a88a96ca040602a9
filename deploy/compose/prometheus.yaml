global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules/*.yaml

scrape_configs:
  - job_name: allocwatch
    static_configs:
      - targets: ["allocwatch:19617"]
        # The dashboards and the alerts' texts name a workload by these two.
        labels: {namespace: local, pod: machine}
