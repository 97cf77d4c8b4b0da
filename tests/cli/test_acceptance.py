"""What the acceptance suite runs, skips and reports. tests/cluster/test_engines.py runs it on a cluster."""

import pytest

from hack.acceptance.cases import Gpus, Outcome, adapted, find_gpus, judge, why_skipped, workloads
from hack.acceptance.report import is_success, report
from hack.cluster.shell import ClusterError

H100 = "NVIDIA-H100-80GB-HBM3"
BY_NAME = {build.metadata.name: build for build in workloads()}


def node(product, count, **spec):
    labels = {"nvidia.com/gpu.product": product} if product else {}
    return {"metadata": {"labels": labels}, "spec": spec, "status": {"allocatable": {"nvidia.com/gpu": str(count)}}}


def test_it_has_the_five_workloads_and_starts_with_the_one_that_needs_no_files():
    assert {name.split("-")[0] for name in BY_NAME} == {"llama", "internlm2", "arctic", "dit", "mistral"}
    assert next(iter(BY_NAME)) == "arctic"
    assert len(workloads(["llama*", "*lookahead"])) == 9
    with pytest.raises(ClusterError, match="no workload matches lama"):
        workloads(["lama"])


def test_the_gpus_of_a_cluster():
    nodes = [
        node(None, 0),
        node(H100, 2),
        node("NVIDIA-L4", 2),
        node("NVIDIA-L4", 1),
        node(H100, 8, unschedulable=True),
    ]
    assert find_gpus(nodes, None, None) == Gpus("NVIDIA-L4", 3, 2)
    assert find_gpus(nodes, H100, 1) == Gpus(H100, 1, 2)
    assert find_gpus(nodes, "spot-pool", 4) == Gpus("spot-pool", 4)
    for some, product in ((nodes, "spot-pool"), (nodes[:1], None)):
        with pytest.raises(ClusterError, match="give --gpu and --gpus"):
            find_gpus(some, product, None)


def test_what_the_gpus_cannot_hold_is_skipped():
    assert not any(why_skipped(build, Gpus(H100, 4)) for build in BY_NAME.values())
    two_l4 = Gpus("NVIDIA-L4", 2)
    assert not why_skipped(BY_NAME["llama-3.2-1b-tp1-pp1-cp2"], two_l4)
    assert "needs 4 GPUs" in why_skipped(BY_NAME["llama-3.2-1b-tp2-pp1-cp2"], two_l4)
    assert "needs 80 GiB" in why_skipped(BY_NAME["mistral-nemo-minitron-8b-fp8-lora"], two_l4)


def test_every_workload_moves_to_the_users_claim_and_gpu():
    for build in BY_NAME.values():
        spec = adapted(build, Gpus("NVIDIA-L40S", 8, 4), "team", "mine", {"workspace": {"claimName": "work"}})["spec"]
        assert "'claimName': 'models'" not in str(spec)
        assert (spec["gpu"], spec["workspace"]) == ({"product": "NVIDIA-L40S", "perNode": 4}, {"claimName": "work"})
        assert spec["dtype"] == build.spec.dtype


@pytest.mark.parametrize(
    ("ready", "reason", "role", "validation", "result"),
    [
        ("True", "Built", "launcher", {"result": "Passed", "runtime": "tensorrt-llm"}, "Passed"),
        ("True", "Built", "launcher", {"result": "Passed", "runtime": "reference"}, "Failed"),
        ("True", "CacheHit", "prepare", {"result": "Skipped"}, "Failed"),
        ("False", "UnsupportedGPU", "prepare", {}, "Skipped"),
        ("False", "SourceNotFound", "prepare", {}, "Skipped"),
        ("False", "GPUOutOfMemory", "prepare", {}, "Skipped"),
        ("False", "GPUOutOfMemory", "launcher", {}, "Failed"),
        ("False", "VersionMismatch", "prepare", {}, "Failed"),
    ],
)
def test_what_an_ending_means(ready, reason, role, validation, result):
    condition = {"type": "Ready", "status": ready, "reason": reason, "message": "", "observedGeneration": 1}
    status = {"conditions": [condition], "attempts": [{"job": {"role": role}}], "validation": validation}
    assert judge("case", {"metadata": {"generation": 1}, "status": status}).result == result


def test_the_report_holds_the_evidence_and_no_token():
    passed, skipped = Outcome("a", "Passed", "Built"), Outcome("b", "Skipped", "Too few GPUs.")
    failed = Outcome("c", "Failed", "one | two\nthree", {"warnings": ["look"]}, f"```\ntoken hf_{'x' * 30}")
    text = report({"GPUs": f"2 x {H100}"}, [passed, skipped, failed])
    for part in ("1 passed, 1 failed, 1 skipped", H100, r"| c | Failed | one \| two three |", "- look", "````text"):
        assert part in text
    assert "hf_x" not in text
    verdicts = [is_success(outcomes) for outcomes in ([passed, skipped], [passed, failed], [skipped], [])]
    assert verdicts == [True, False, False, False]
