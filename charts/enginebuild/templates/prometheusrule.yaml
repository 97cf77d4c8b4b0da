{{- if include "enginebuild.wanted" (list . .Values.prometheusRule.enabled "PrometheusRule") }}
{{- /* The Prometheus Operator names the job after the Service, so each release alerts on its own series. */}}
{{- $job := printf "job=%q" (include "enginebuild.name" .) }}
{{- $group := first (.Files.Get "files/alerts.yaml" | replace "job=\"enginebuild-operator\"" $job | fromYaml).groups }}
{{- $changes := deepCopy (.Values.prometheusRule.alerts | default dict) }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- $change := get $changes $rule.alert | default dict }}
  {{- $_ := unset $changes $rule.alert }}
  {{- $_ = set $rule.annotations "runbook_url" (printf "%s#%s" ($.Values.prometheusRule.runbookUrl | default "docs/monitoring.md") (lower $rule.alert)) }}
  {{- if dig "enabled" true $change }}
    {{- $rules = append $rules (mergeOverwrite $rule (omit $change "enabled")) }}
  {{- end }}
{{- end }}
{{- range keys $changes }}
  {{- fail (printf "prometheusRule.alerts.%s: there is no such alert. docs/monitoring.md lists them." .) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
