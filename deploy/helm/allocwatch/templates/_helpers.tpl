{{- define "allocwatch.name" -}}
{{- ternary .Release.Name (printf "%s-allocwatch" .Release.Name) (contains "allocwatch" .Release.Name) -}}
{{- end }}

{{/* Takes (list ROOT EXTRA_LABELS). */}}
{{- define "allocwatch.labels" -}}
{{- $root := first . -}}
{{- $labels := dict
  "app.kubernetes.io/name" "allocwatch"
  "app.kubernetes.io/instance" $root.Release.Name
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- toYaml (merge $labels (last .)) -}}
{{- end }}

{{/* Any value as a CEL literal. Each member is dyn(), because the API server refuses a list or map of mixed types. */}}
{{- define "allocwatch.cel" -}}
{{- $members := list -}}
{{- if kindIs "map" . -}}
  {{- range $key, $value := . -}}
    {{- $members = append $members (printf "%s: dyn(%s)" (toRawJson $key) (include "allocwatch.cel" $value)) -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $members) -}}
{{- else if kindIs "slice" . -}}
  {{- range . -}}
    {{- $members = append $members (printf "dyn(%s)" (include "allocwatch.cel" .)) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $members) -}}
{{- else -}}
  {{- toRawJson . -}}
{{- end -}}
{{- end }}
