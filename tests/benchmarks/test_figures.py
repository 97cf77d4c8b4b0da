from xml.etree import ElementTree

from benchmarks import harness
from benchmarks.figures import Report, time_target
from benchmarks.harness import Sample
from hack.performance_plot import plot
from hack.performance_tables import with_figures


def report():
    ours, peer = harness.summarize(
        {"ours": [Sample(1), Sample(6), Sample(8)], "peer": [Sample(2), Sample(2), Sample(4)]}
    )
    targets = [time_target("At <limit>", peer, 2), time_target("Beyond", peer, 1.9)]
    return Report(benchmark="b", settings={}, results=[ours, peer], targets=targets)


def test_the_order_rotates_and_the_warm_up_is_checked_but_not_counted():
    calls = []

    def trial(name):
        return lambda: calls.append(name) or Sample(len(calls))

    ours, _ = harness.compare({"a": trial("a"), "b": trial("b")}, 2, check=lambda: calls.append("check"))
    assert calls == ["a", "b", "check", "a", "b", "b", "a"]
    assert ours.seconds.runs == [4, 7]


def test_a_ratio_is_taken_within_each_round_and_a_miss_is_shown():
    page = with_figures("Before\n<!-- Generated: targets -->\nstale\n<!-- End -->\nAfter\n", {"b": report()})
    assert "| `b` | At <limit> | 2.00 (0.50 to 3.00) x | 2 x | met |" in page
    assert "| `b` | Beyond | 2.00 (0.50 to 3.00) x | 1.9 x | **missed** |\n<!-- End -->\nAfter" in page
    assert "stale" not in page


def test_the_plot_colours_a_miss():
    drawing = ElementTree.fromstring(plot([report()]))
    assert {"At <limit>", "Beyond"} <= {element.text for element in drawing}
    met, missed = (element.get("stroke") for element in drawing if element.get("stroke-width"))
    assert met != missed
