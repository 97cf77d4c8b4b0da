"""One build and its children in memory, with a clock. Every reconcile in it passes the same invariant checker."""

import copy
import itertools
from datetime import UTC, datetime, timedelta

from enginebuild_api.resources.build import RETRY_ANNOTATION, parse_build
from enginebuild_api.resources.conditions import FAILED, SUCCEEDED, WORKING
from enginebuild_api.resources.status import EngineBuildStatus, ready_of
from enginebuild_operator.admission import Ledger, seat_of
from enginebuild_operator.children import Observed, Surroundings, read_child
from enginebuild_operator.decision import NeedsFreshRead
from enginebuild_operator.reconcile import MAX_ATTEMPTS_KEPT, reconcile, running_attempt
from enginebuild_operator.settings import Settings
from tests.support.children import build_document, built, condition, pod_ended, pod_from, pod_running, prepared

SETTINGS = Settings.model_validate({"workspace": {"claimName": "work"}})
_JOB_ROLES = {"worker": "launcher"}


def check_invariants(build, observed, plan):
    old, new = build.status, plan.status
    generation, ready = build.metadata.generation, ready_of(new.conditions)
    assert {new.observed_generation, *(c.observed_generation for c in new.conditions)} == {generation}
    true = {c.type for c in new.conditions if c.status == "True"} - {"ArtifactAvailable"}
    assert (ready.status, true) == (
        ("Unknown", {"Reconciling"})
        if ready.reason in WORKING
        else ("True", {"Ready", "Finished"})
        if ready.reason in SUCCEEDED
        else ("False", {"Stalled", "Finished"} if ready.reason in FAILED else {"Suspended"})
    )
    assert ready.message

    running = running_attempt(new)
    assert bool(running) == (ready.reason in WORKING - {"RetryBackoff"})
    assert bool(running and running.queued_at) == (ready.reason == "Queued")
    assert all(attempt.finished_at and attempt.reason for attempt in new.attempts if attempt is not running)
    assert len(new.attempts) <= MAX_ATTEMPTS_KEPT
    assert all(b.number == a.number + 1 for a, b in itertools.pairwise(new.attempts))
    assert not (running and build.spec.suspend)
    assert ready.reason not in WORKING or plan.requeue_after > 0
    assert running or new.progress is None

    if ready.status == "True":
        assert (
            build.spec.refresh.pin == new.artifact.digest or new.artifact.path == f"artifacts/{new.attempts[-1].run_id}"
        )
        assert new.validation.result in ("Passed", "Skipped")
    else:
        stored = running and running.job.role == "publish"
        stored = stored and (build.spec.refresh.pin or new.artifact.path == f"artifacts/{running.run_id}")
        assert stored or new.artifact == old.artifact
    assert bool(new.artifact) == any(c.type == "ArtifactAvailable" for c in new.conditions)
    digests = [each.digest for each in new.history or ()]
    assert len({*digests}) == len(digests) <= max(build.spec.refresh.history_limit, 2)
    assert not digests or new.artifact.digest in digests

    look_up = new.refresh and new.refresh.job
    assert not (look_up and (running or build.spec.suspend or build.spec.refresh.pin))
    for job in (job for job in observed.jobs if not job.deleting):
        if job.role == "refresh":
            assert (job in plan.delete) != bool(look_up and job.name == look_up.name)
        elif job.attempt < new.attempts[-1].number or (running and job.attempt == running.number):
            assert (job in plan.delete) == (job.attempt < new.attempts[-1].number)
    if plan.create:
        assert plan.create["metadata"]["name"] == (look_up or running.job).name
        assert observed.fresh or new != old, "only a status write, or a fresh read, shows that a job is still wanted"


class World:
    def __init__(self, settings=SETTINGS, ledger=None, uid="the-uid", **spec):
        """Worlds that share a ledger are builds of one cluster."""
        self.ledger, self.surroundings, self.last_output_at = ledger or Ledger(), Surroundings(), None
        self.settings, self.now = settings, datetime(2026, 1, 1, tzinfo=UTC)
        self.document = build_document(**spec)
        self.document["metadata"] |= {"namespace": "team", "uid": uid, "generation": 1}
        self.status = EngineBuildStatus()
        self.children, self.created, self.writes = [], [], 0
        self.refusal = self.progress = self.plan = None
        self._uids = itertools.count()

    @property
    def ready(self):
        return ready_of(self.status.conditions)

    @property
    def run_id(self):
        return self.status.attempts[-1].run_id

    def of_kind(self, kind):
        return [child for child in self.children if child["kind"] == kind]

    def job(self, kind):
        [job] = self.of_kind(kind)
        return job

    def edit(self, **spec):
        self.document["spec"] = self.document["spec"] | spec
        self.document["metadata"]["generation"] += 1

    def retry(self, token):
        self.annotate(RETRY_ANNOTATION, token)

    def annotate(self, name, value):
        self.document["metadata"].setdefault("annotations", {})[name] = value

    def back_off(self):
        """Waits out the pause before a retry."""
        assert self.settle() == "RetryBackoff"
        self.now = self.status.attempts[-1].retry_at
        return self.settle()

    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    def add(self, body, status=None):
        body = copy.deepcopy(body) | {"status": status or {}}
        body["metadata"] |= {
            "namespace": "team",
            "uid": str(next(self._uids)),
            "creationTimestamp": self.now.isoformat(),
        }
        self.children.append(body)
        return body

    def add_pod(self, role, status=None):
        [job] = [job for job in self.children if job["kind"] != "Pod" and _job_role(job) == _JOB_ROLES.get(role, role)]
        return self.add(pod_from(job, role), status)

    def remove(self, body):
        """With its pods, as the garbage collector would."""
        self.children.remove(body)
        self.children = [child for child in self.children if not _belongs(child, body)]

    def pods_of(self, job):
        return [child for child in self.children if _belongs(child, job)]

    def reconcile(self, cached=None, writes=100):
        """One pass of the shell, from a cache of the children, killed after a number of writes. True if it wrote."""
        build = parse_build(self.document).replace(status=self.status)
        try:
            plan = self._plan(build, self.children if cached is None else cached, fresh=False)
        except NeedsFreshRead:
            plan = self._plan(build, self.children, fresh=True)
        steps = [lambda: self._write(plan.status)] * (plan.status != self.status)
        steps += [lambda job=job: self._delete(job) for job in plan.delete]
        steps += [lambda: self._create(plan.create)] * bool(plan.create and not self.refusal)
        for step in steps[:writes]:
            step()
            self.writes += 1
        self.plan = plan
        return bool(steps)

    def settle(self):
        """Returns the reason of the Ready condition."""
        assert any(not self.reconcile() for _ in range(5)), "it never stops writing"
        return self.ready.reason

    def prepare(self, **resolved):
        self.settle()
        report = prepared(self.run_id)
        self.add_pod("prepare", pod_ended(report.replace(resolved=report.resolved.replace(**resolved)), self.now))
        self.job("Job")["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
        return self.settle()

    def succeed(self, launcher=None, outcome="Built"):
        launcher = launcher or self.launch()
        launcher["status"] = pod_ended(built(self.run_id, outcome), self.now)
        self.job("MPIJob")["status"] = condition("Succeeded")
        assert self.settle() == outcome
        return self

    def launch(self, **resolved):
        self.prepare(**resolved)
        launcher = self.add_pod("launcher", pod_running())
        self.settle()
        return launcher

    def _plan(self, build, bodies, fresh):
        children = [read_child(body["kind"], body) for body in bodies]
        seen = self.progress, self.last_output_at, self.surroundings, self.ledger
        observed = Observed(children, fresh, self.refusal, *seen)
        plan = reconcile(build, observed, self.settings, self.now)
        check_invariants(build, observed, plan)
        return plan

    def _write(self, status):
        self.status = EngineBuildStatus.model_validate(status.dump())
        self.ledger.put(self.document["metadata"]["uid"], seat_of(self.document["metadata"], status.dump()))

    def _delete(self, job):
        for body in [child for child in self.children if child["metadata"]["uid"] == job.uid]:
            self.remove(body)

    def _create(self, manifest):
        name = manifest["metadata"]["name"]
        assert all(child["metadata"]["name"] != name for child in self.children), "it exists already"
        assert manifest["kind"] == "Job" or not self.of_kind("MPIJob"), "a second GPU job"
        self.created.append(name)
        self.add(manifest)


def advance(world, key=None):
    """The newest job takes its next step on the way to success."""
    jobs = [child for child in world.children if child["kind"] != "Pod"]
    if not jobs:
        return
    job, pods = jobs[-1], world.pods_of(jobs[-1])
    is_prepare = job["kind"] == "Job"
    if not pods:
        for role in ["prepare"] if is_prepare else map(str.lower, job["spec"]["mpiReplicaSpecs"]):
            world.add(pod_from(job, role), pod_running())
    elif pods[0]["status"]["phase"] == "Running":
        run_id = job["metadata"]["name"].removesuffix("-prepare")
        report = (prepared if is_prepare else built)(run_id)
        pods[0]["status"] = pod_ended(report.replace(resolved=report.resolved.replace(key=key)), world.now)
    else:
        job["status"] = condition("Succeeded" if pods[0]["status"]["phase"] == "Succeeded" else "Failed")
        for worker in pods[1:]:
            world.children.remove(worker)


def _belongs(pod, job):
    mine, its = pod["metadata"]["labels"], job["metadata"]["labels"]
    same_attempt = mine["enginebuild.dev/attempt"] == its["enginebuild.dev/attempt"]
    return pod["kind"] == "Pod" and same_attempt and _job_role(pod) == _job_role(job)


def _job_role(body):
    role = body["metadata"]["labels"]["enginebuild.dev/role"]
    return _JOB_ROLES.get(role, role)
