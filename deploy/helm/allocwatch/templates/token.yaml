{{- if .Values.token.value }}
{{- range .Values.workloadNamespaces | default (list .Release.Namespace) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ required "token.value needs token.secretName" $.Values.token.secretName | quote }}
  namespace: {{ quote . }}
  labels: {{- include "allocwatch.labels" (list $ dict) | nindent 4 }}
data:
  token: {{ b64enc $.Values.token.value | quote }}
{{- end }}
{{- end }}
