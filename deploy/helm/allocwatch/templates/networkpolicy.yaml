{{- if .Values.networkPolicy.enabled }}
{{- $others := required "set networkPolicy.otherPorts to open or closed: the policy also governs the workload's own ports" .Values.networkPolicy.otherPorts }}
{{- $port := int .Values.sidecar.port }}
{{- range .Values.workloadNamespaces | default (list .Release.Namespace) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "allocwatch.name" $ }}
  namespace: {{ quote . }}
  labels: {{- include "allocwatch.labels" (list $ dict) | nindent 4 }}
spec:
  podSelector:
    matchLabels: {allocwatch/inject: "true"}
  policyTypes: [Ingress]
  ingress:
    - from: {{- toYaml $.Values.networkPolicy.from | nindent 8 }}
      ports:
        - {protocol: TCP, port: {{ $port }}}
    {{- if eq $others "open" }}
    - ports:
        - {protocol: TCP, port: 1, endPort: {{ sub $port 1 }}}
        - {protocol: TCP, port: {{ add1 $port }}, endPort: 65535}
        - {protocol: UDP}
        - {protocol: SCTP}
    {{- end }}
{{- end }}
{{- end }}
