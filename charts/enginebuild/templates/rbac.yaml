apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "enginebuild.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "enginebuild.name" . }}
  labels:
    {{- include "enginebuild.labels" . | nindent 4 }}
rules:
  - apiGroups: [enginebuild.dev]
    resources: [enginebuilds]
    verbs: [get, list, watch]
  - apiGroups: [enginebuild.dev]
    resources: [enginebuilds/status]
    verbs: [patch]
  # Some clusters ask this of whoever sets blockOwnerDeletion on a child. The operator adds no finalizer.
  - apiGroups: [enginebuild.dev]
    resources: [enginebuilds/finalizers]
    verbs: [update]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "enginebuild.name" . }}
  labels:
    {{- include "enginebuild.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "enginebuild.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "enginebuild.name" . }}
    namespace: {{ .Release.Namespace | quote }}
