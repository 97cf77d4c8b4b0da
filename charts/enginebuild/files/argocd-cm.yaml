# Argo CD's health check for both kinds, as a patch of its ConfigMap argocd-cm.
data:
  resource.customizations.health.enginebuild.dev_EngineBuild: &check |
    local status = obj.status or {}
    local waiting = {status = "Progressing", message = "Waiting for the operator."}
    if status.observedGeneration ~= obj.metadata.generation then
      return waiting
    end

    local retry = (obj.metadata.annotations or {})["enginebuild.dev/retry"]
    local retrying = obj.kind == "EngineBuild" and retry ~= nil and retry ~= status.lastHandledRetry
    local health = {Reconciling = "Progressing", Ready = "Healthy", Stalled = "Degraded", Suspended = "Suspended"}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.status == "True" and health[condition.type] then
        if condition.type == "Stalled" and retrying then
          return waiting
        end
        return {status = health[condition.type], message = condition.reason .. ": " .. (condition.message or "")}
      end
    end
    return waiting
  resource.customizations.health.enginebuild.dev_EngineBuildSet: *check
