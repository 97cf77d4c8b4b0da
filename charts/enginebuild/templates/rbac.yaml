{{- $name := include "enginebuild.name" . }}
{{- $rules := .Files.Get "files/rules.yaml" | fromYaml }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
{{- range .Values.watchNamespaces }}
{{ include "enginebuild.grant" (list $ $name . $rules.operator) }}
{{- else }}
{{ include "enginebuild.grant" (list $ $name "" (concat $rules.operator $rules.clusterWide)) }}
{{- end }}
{{- $create := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create") }}
{{- $renew := merge (dict "resourceNames" (list $name) "verbs" (list "get" "update")) $create }}
{{ include "enginebuild.grant" (list $ (printf "%s-lease" $name) .Release.Namespace (list $create $renew)) }}
{{- if .Values.userRoles.create }}
{{- range $role := list "view" "edit" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ trimSuffix "-operator" $name }}-{{ $role }}
  labels:
    {{- include "enginebuild.labels" $ | nindent 4 }}
    {{- if $.Values.userRoles.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules:
  {{- get $rules $role | toYaml | nindent 2 }}
{{- end }}
{{- end }}
