apiVersion: 1
providers:
  - name: allocwatch
    folder: allocwatch
    type: file
    options:
      path: /etc/grafana/dashboards
