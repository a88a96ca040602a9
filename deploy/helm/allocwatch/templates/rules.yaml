{{- if .Values.rules.enabled }}
{{- $groups := (.Files.Get "rules/recording.yaml" | fromYaml).groups }}
{{- $unknown := .Values.rules.disabledAlerts }}
{{- range $group := (.Files.Get "rules/alerts.yaml" | fromYaml).groups }}
  {{- $kept := list }}
  {{- range $rule := $group.rules }}
    {{- $unknown = without $unknown $rule.alert }}
    {{- with $.Values.rules.runbookBaseUrl }}
      {{- $_ := set $rule.annotations "runbook_url" (print (trimSuffix "/" .) (trimPrefix "docs" $rule.annotations.runbook_url)) }}
    {{- end }}
    {{- if not (has $rule.alert $.Values.rules.disabledAlerts) }}
      {{- $kept = append $kept $rule }}
    {{- end }}
  {{- end }}
  {{- if $kept }}
    {{- $groups = append $groups (set $group "rules" $kept) }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (print "rules.disabledAlerts: no alert is named " (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "allocwatch.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "allocwatch.labels" (list . .Values.rules.labels) | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
