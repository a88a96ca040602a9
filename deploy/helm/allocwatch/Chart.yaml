apiVersion: v2
name: allocwatch
description: Sidecar injection, scraping, alerts and dashboards for PyTorch GPU memory
type: application
version: 0.1.0
appVersion: "0.1.0"
# Native sidecars. Injection needs more: see values.yaml.
kubeVersion: ">=1.29.0-0"
keywords: [pytorch, gpu, memory, prometheus, grafana]
