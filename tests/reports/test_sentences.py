"""Each sentence of a summary against its table and its cases, over random synthetic runs."""

import itertools
import random
import re

import pytest

from .synthetic import CPU, case, printed, report, run


def random_report(seed):
    """Jobs of unlike work. The numeric axis is a size, or a tile that changes no work."""
    chance = random.Random(seed)
    is_size, has_rates = chance.random() < 0.5, chance.random() < 0.7
    axes = {"op": ["copy", "sort", "scan"][: chance.randint(1, 3)], "alg": "abc"[: chance.randint(1, 3)]}
    axes["n"] = [8, 16, 32][: chance.randint(1, 3)]
    cases = []
    for op, alg, n in itertools.product(*axes.values()):
        ms, work = chance.uniform(1, 9), len(axes["op"]) ** axes["op"].index(op) * (n if is_size else 1)
        fields = {"status": "failed"} if chance.random() < 0.1 else {}
        fields["estimates"] = ["duration_ns", "gflops"] * (chance.random() < 0.2)
        rates = {"gflops": work / ms} if has_rates else {}
        cases.append(case({"op": op, "alg": alg, "n": n}, ms, metrics=rates, **fields))
    settings = chance.choice([{}, {"x": "n"}, {"group": "op"}, {"group": "alg"}, {"group": "op", "x": "n"}])
    return report(
        cases, rank_within=chance.choice([["op"], ["op", "n"]]), **settings
    ), has_rates and not is_size


def pairs(text):
    return dict(re.findall(r"(\w+)=(\w+)", text))


def matches(each, values):
    return all(str(each.params[name]) == value for name, value in values.items())


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)], ids=str)
def test_every_sentence_about_a_winner_is_true(seeds):
    for seed in seeds:
        made, is_tuning = random_report(seed)
        summary, good = made.summary, [each for each in made.cases if each.status == "ok"]
        if not good:
            continue
        shown, text = [each for each in summary.cases if each.status == "ok"], printed(made, summary=True)
        places = []
        for line in summary.findings:
            if found := re.fullmatch(r"Best at (.*?): (.*) \(.*\)\.", line):
                place, name = pairs(found[1]), pairs(found[2])
                places.append(found[1])
                rivals = [each for each in (good if "any" in found[1] else shown) if matches(each, place)]
                (best,) = [each for each in rivals if matches(each, name)]
                by_rate = max(rivals, key=lambda each: each.metrics.get("gflops", 0))
                assert best in (min(rivals, key=lambda each: each.metrics["duration_ns"]), by_rate), text
                assert "op" in place, text
                if is_tuning and made.settings.x is None and made.settings.rank_within == ["op"]:
                    job = [each for each in good if each.params["op"] == best.params["op"]]
                    assert best is min(job, key=lambda each: each.metrics["duration_ns"]), text
            elif line.startswith("No two measured cases do the same job"):
                jobs = [tuple(each.params[name] for name in made.settings.rank_within) for each in shown]
                assert len(set(jobs)) == len(jobs) or "at one n" in line, text
                assert "Best" not in text, text
            else:
                assert not line.startswith("No two cases"), text
        assert len(set(places)) == len(places) and "ranked apart" not in text, text
        if "largest" in summary.table.title:
            assert "n" not in made.settings.rank_within, text


@pytest.mark.parametrize("rate", ["gflops", "ipc"], ids=["equal work", "unknown work"])
def test_a_tile_size_is_tuned_within_each_job(rate):
    times = {("copy", 8): 1, ("copy", 16): 2, ("sort", 8): 6, ("sort", 16): 4}
    cases = [
        case({"op": op, "tile": tile}, ms, metrics={rate: len(op) * ord(op[0]) / ms})
        for (op, tile), ms in times.items()
    ]
    bests = [line.partition(" (")[0] for line in report(cases, rank_within="op").summary.findings]
    assert [line for line in bests if "Best" in line] == [
        "Best at op=copy: tile=8",
        "Best at op=sort: tile=16",
    ]


def test_each_of_many_jobs_names_its_best_at_any_tile():
    grid = itertools.product("vwxyz", "ab", [8, 16])
    cases = [case({"op": op, "k": k, "tile": tile}, tile + ord(k)) for op, k, tile in grid]
    best = [line for line in report(cases, rank_within="op").summary.findings if line.startswith("Best")]
    assert best == [f"Best at op={op}: k=a, tile=8 (105 ms)." for op in "vwxyz"]


def test_a_shortened_table_of_several_jobs_does_not_claim_the_best_of_all():
    cases = [case({"op": op, "k": f"k{k}"}, k + 1 + 50 * (op == "y")) for op in "xy" for k in range(15)]
    notes = report(cases, rank_within="op").summary.table.notes
    assert (
        "24 of the 30 cases compared here, the best of each ranking; each metric's own table has them all."
        in notes
    )


def test_an_estimate_is_ranked_with_the_rest_and_labelled():
    cases = [case({"k": "a"}, 2), case({"k": "b"}, 3), case({"k": "c"}, 1, estimates=["duration_ns"])]
    summary = report(cases).summary
    assert [line for line in summary.findings if "Best" in line] == ["Best: k=c (1.00 ms estimated)."]
    assert [row[1].best for row in summary.table.rows] == [False, False, True]


def test_a_kernel_and_a_function_are_ranked_by_the_hosts_clock():
    kernel = case({"k": "mine"}, 1, metrics={"host_duration_ns": 5e6}, device=CPU)
    function = case({"k": "theirs"}, 4, metrics={"host_duration_ns": 4e6}, device=CPU, by_host=True)
    (ranking,) = report([kernel, function]).summary.rankings
    assert (ranking.metric, ranking.cases) == ("host_duration_ns", [function, kernel])


@pytest.mark.parametrize("cpu_only", [False, True])
def test_gpu_counters_are_not_missed_where_the_spec_says_cpu(cpu_only):
    data = run([case({"k": "a"}, 1)], unavailable={"ipc": "a CPU has no GPU counters"}, cpu_only=cpu_only)
    assert report(data).notes == ["No ipc: a CPU has no GPU counters"] * (not cpu_only)
