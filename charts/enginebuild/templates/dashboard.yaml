{{- if (.Values.grafanaDashboard).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "enginebuild.name" . }}-dashboard
  namespace: {{ .Values.grafanaDashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "enginebuild.labels" . | nindent 4 }}
    {{- with .Values.grafanaDashboard.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with .Values.grafanaDashboard.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
data:
  enginebuild.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
