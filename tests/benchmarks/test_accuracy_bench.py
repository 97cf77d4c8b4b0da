import pytest

from benchmarks.accuracy_cases import CASES, Model
from benchmarks.accuracy_figures import Scored, report_of, results_of
from tests.support.bench import bench


def scored(kl, seconds=1, bits=None):
    return Scored(row_kl=[kl * 2, kl / 2], row_tokens=[100, 200], cpu_seconds=seconds, bits_per_weight=bits)


def test_each_format_stands_beside_the_best_recipe_of_its_kind():
    cases = {"plain": scored(0.4), "nvfp4": scored(0.2, 10), "auto": scored(0.16, 25, 6.5), "int4_wo": scored(0.3)}
    cases |= {"nvfp4/gptq": scored(0.5), "nvfp4/imatrix+gptq": scored(0.25), "int4/awq": scored(0.2)}
    report = report_of({Model.SMOL: cases})
    assert results_of(report) == {Model.SMOL: cases}
    assert {each.name.removeprefix("SmolLM2, "): (each.measured.median, each.met) for each in report.targets} == {
        "nvfp4's KL beside plain rounding's": (0.5, True),
        "nvfp4's KL beside llm-compressor's best": (0.8, True),
        "int4_wo's KL beside llm-compressor's best": (1.5, False),
        "auto's KL beside plain rounding's": (0.4, False),
        "auto's size": (6.5, False),
        "auto's time beside nvfp4's": (2.5, True),
    }


@pytest.mark.full
def test_the_benchmark_runs_at_a_tiny_size(tmp_path):
    report = bench("accuracy", "--tiny", "--case", "auto", "--case", "int4/awq", folder=tmp_path)
    assert list(report["details"]["tiny"]) == [
        each for each in CASES[Model.TINY] if each in ("plain", "auto", "int4/awq")
    ]
    # So small a model's rows may round to zero one by one.
    plain, auto, peer = (sum(each["rowKl"]) for each in report["details"]["tiny"].values())
    assert auto < plain
    assert peer > 0
    assert not report["details"]["tiny"]["auto"]["trials"][-1]["failed"]
