{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "allocwatch.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "allocwatch.labels" (list . .Values.podMonitor.labels) | nindent 4 }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {allocwatch/inject: "true"}
  podMetricsEndpoints:
    # No port is named. Each labelled pod becomes one target whether or not it has the sidecar, so a pod
    # that injection skipped shows as up == 0 instead of going unnoticed.
    - path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_phase], regex: Running}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: ([^:]+)
          targetLabel: __address__
          replacement: "${1}:{{ .Values.sidecar.port }}"
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: (.*:.*)
          targetLabel: __address__
          replacement: "[${1}]:{{ .Values.sidecar.port }}"
        # Discovery yields a target for each container and port. Without this label they are equal, and merge.
        - {action: labeldrop, regex: container}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: replace, targetLabel: job, replacement: allocwatch}
{{- end }}
