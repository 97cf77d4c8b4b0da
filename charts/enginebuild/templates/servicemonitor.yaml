{{- if include "enginebuild.wanted" (list . .Values.serviceMonitor.enabled "ServiceMonitor") }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "enginebuild.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # Keeps a build's namespace from being replaced by the operator's.
      honorLabels: true
      {{- with .Values.serviceMonitor.metricRelabelings }}
      metricRelabelings: {{ toJson . }}
      {{- end }}
{{- end }}
