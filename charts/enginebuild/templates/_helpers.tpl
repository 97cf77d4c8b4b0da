{{- define "enginebuild.name" -}}
{{- $name := ternary .Release.Name (printf "%s-enginebuild" .Release.Name) (contains "enginebuild" .Release.Name) -}}
{{- printf "%s-operator" ($name | replace "." "-" | trunc 54 | trimSuffix "-") -}}
{{- end -}}

{{- define "enginebuild.selector" -}}
app.kubernetes.io/name: enginebuild
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "enginebuild.labels" -}}
{{ include "enginebuild.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "enginebuild.metadata" -}}
name: {{ include "enginebuild.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "enginebuild.labels" . | nindent 2 }}
{{- end -}}

{{/* A pod's runAsUser and runAsGroup. Empty where the cluster assigns them. */}}
{{- define "enginebuild.ids" -}}
{{- $id := .Values.runAsUser | default "auto" -}}
{{- if eq (toString $id) "auto" -}}
  {{- $id = ternary "none" 1000 (.Capabilities.APIVersions.Has "security.openshift.io/v1") -}}
{{- end -}}
{{- if ne (toString $id) "none" -}}
runAsUser: {{ int64 $id }}
runAsGroup: {{ int64 $id }}
{{- end -}}
{{- end -}}

{{/* The operator's settings. An empty string is left out, and "$" is escaped because the kubelet expands $(NAME). */}}
{{- define "enginebuild.settings" -}}
{{- $settings := pick .Values "imagePullPolicy" "watchNamespaces" "policy" -}}
{{- range $group, $values := pick .Values "builder" "workspace" "gpu" "huggingFace" "proxy" "extraCa" -}}
  {{- $given := dict -}}
  {{- range $key, $value := $values -}}
    {{- if not (has (toJson $value) (list "\"\"" "null")) }}{{ $_ := set $given $key $value }}{{ end -}}
  {{- end -}}
  {{- $_ := set $settings $group $given -}}
{{- end -}}
{{- $_ := set $settings "runAsUser" (include "enginebuild.ids" . | fromYaml).runAsUser -}}
{{- toJson $settings | replace "$" "\\u0024" -}}
{{- end -}}

{{/* Takes the root, the value of a switch, and a kind of the Prometheus Operator. Not empty if the kind is wanted. */}}
{{- define "enginebuild.wanted" -}}
{{- $switch := toString (index . 1) -}}
{{- $known := (index . 0).Capabilities.APIVersions.Has (printf "monitoring.coreos.com/v1/%s" (index . 2)) -}}
{{- if or (eq $switch "true") (and (eq $switch "auto") $known) }}true{{ end -}}
{{- end -}}

{{/* Takes the root, a name, a namespace or "" for the cluster, and rules. Grants them to the operator. */}}
{{- define "enginebuild.grant" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $namespace := index . 2 }}{{ $rules := index . 3 }}
{{- $role := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- range $kind := list $role (printf "%sBinding" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "enginebuild.labels" $root | nindent 4 }}
{{- if eq $kind $role }}
rules:
  {{- toYaml $rules | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "enginebuild.name" $root }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end -}}
