{{- if gt (int .Values.operator.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "enginebuild.selector" . | nindent 6 }}
{{- end }}
