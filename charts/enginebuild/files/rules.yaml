# What the operator may do in each namespace that it serves.
operator:
  - {apiGroups: [enginebuild.dev], resources: [enginebuilds, enginebuildsets], verbs: [get, list, watch]}
  # The members of sets.
  - {apiGroups: [enginebuild.dev], resources: [enginebuilds], verbs: [create, update, delete]}
  - {apiGroups: [enginebuild.dev], resources: [enginebuilds/status, enginebuildsets/status], verbs: [patch]}
  # Some clusters ask this of whoever sets blockOwnerDeletion on a child. The operator adds no finalizer.
  - {apiGroups: [enginebuild.dev], resources: [enginebuilds/finalizers, enginebuildsets/finalizers], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [kubeflow.org], resources: [mpijobs], verbs: [list, watch, create, delete]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
# And when it serves them all.
clusterWide:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
# For people. Neither may write a status.
view:
  - {apiGroups: [enginebuild.dev], resources: [enginebuilds, enginebuildsets], verbs: [get, list, watch]}
edit:
  - apiGroups: [enginebuild.dev]
    resources: [enginebuilds, enginebuildsets]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
