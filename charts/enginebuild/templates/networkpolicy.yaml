{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "enginebuild.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- range concat .Values.watchNamespaces .Values.networkPolicy.namespaces | uniq }}
---
# Nothing reaches a build's pods, except as the next policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "enginebuild.name" $ }}-builds
  namespace: {{ . | quote }}
  labels:
    {{- include "enginebuild.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/managed-by: enginebuild}
  policyTypes: [Ingress]
---
# Ranks may run a model's own code. They reach each other, on the ports that MPI and NCCL pick, and DNS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "enginebuild.name" $ }}-ranks
  namespace: {{ . | quote }}
  labels:
    {{- include "enginebuild.labels" $ | nindent 4 }}
{{- $ranks := dict "matchExpressions" (list (dict "key" "enginebuild.dev/role" "operator" "In" "values" (list "launcher" "worker"))) }}
spec:
  podSelector: {{ toJson $ranks }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {{ toJson $ranks }}}]
  egress:
    - to: [{podSelector: {{ toJson $ranks }}}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      {{- with $.Values.networkPolicy.dns }}
      to: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
