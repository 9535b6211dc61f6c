"""The statistics, on seeded synthetic samples and against SciPy's own tests."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from profcollect.analysis.statistics import median_interval, ratio
from profcollect.runner.passes import count_for_precision
from profcollect.spec.keys import Repeats

TRIALS = 4000


def coverage(samples, truth):
    return np.mean([low <= truth <= high for low, high in map(median_interval, samples.tolist())])


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 7, 10, 31])
def test_the_interval_holds_the_median_95_times_in_100_however_few_the_samples(count):
    samples = np.random.default_rng(count).lognormal(0, 0.1, (TRIALS, count))
    assert coverage(samples, 1) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize(("count", "least"), [(3, 0.92), (5, 0.93), (6, 0.94), (20, 0.94)])
def test_lopsided_noise_with_stray_samples_hardly_lowers_the_coverage(count, least):
    random = np.random.default_rng(count)
    samples = 1 + random.exponential(0.05, (TRIALS, count))
    samples *= 1 + 3 * (random.random(samples.shape) < 0.05)
    assert coverage(samples, np.median(samples)) >= least


def test_one_sample_has_no_interval_and_values_about_zero_have_one():
    assert median_interval([3.0]) is None
    assert median_interval([-1.0, 0.0, 1.0]) == pytest.approx((-2.64, 2.64))


def test_a_stray_sample_among_ten_does_not_stretch_the_interval():
    low, high = median_interval([100, 101, 99, 100, 102, 98, 100, 101, 99, 900])
    assert 98 <= low < high <= 102


def test_with_too_few_samples_to_trim_a_ratio_has_welchs_interval_as_scipy_makes_it():
    random = np.random.default_rng(1)
    over, under = random.lognormal(0.2, 0.05, 4), random.lognormal(0, 0.02, 12)
    welch = stats.ttest_ind(np.log(over), np.log(under), equal_var=False).confidence_interval()
    assert ratio(list(over), list(under)).interval() == pytest.approx(np.exp(welch))


def test_a_stray_slow_process_hides_no_change_of_a_time_or_of_a_rate():
    base, new = [100, 101, 99, 100.5, 300], [120, 121, 119, 120.5, 119.5]
    low, high = ratio(new, base).interval()
    assert 1.15 < low < 1.2 < high < 1.25
    rates = ([1 / time for time in times] for times in (new, base))
    assert ratio(*rates, are_rates=True).interval() == pytest.approx((1 / high, 1 / low))


def test_a_machine_with_a_quick_and_a_slow_state_shows_no_change():
    quick, slow = [100 + step / 10 for step in range(10)], [200 + step / 10 for step in range(10)]
    assert ratio(slow[:8] + quick[:2], quick[2:] + slow[8:]).interval(0.001)[0] < 1
    assert ratio((quick + slow) * 2, quick[:4]).interval(0.001)[0] < 1


@pytest.mark.parametrize("count", [2, 3, 5, 10])
def test_a_ratios_interval_holds_the_truth_with_unequal_noise(count):
    random = np.random.default_rng(count)
    over, under = (random.lognormal(*shape, (1500, count)).tolist() for shape in ((0.5, 0.06), (0, 0.03)))
    bounds = [ratio(*pair).interval() for pair in zip(over, under, strict=True)]
    assert np.mean([low <= np.exp(0.5) <= high for low, high in bounds]) >= 0.94


def test_a_coarse_timer_that_mostly_repeats_itself_is_not_taken_for_a_noiseless_one():
    low, high = ratio([11, 11, 11, 11, 10], [10, 10, 10, 10, 11]).interval()
    assert low < 1 < high


@pytest.mark.parametrize("noise", [0.02, 0.05])
def test_a_precision_is_reached_and_its_interval_keeps_its_coverage(noise):
    repeats, covered, near, narrow = Repeats(precision="2%", max=500), [], [], []
    for stream in np.random.default_rng(7).lognormal(0, noise, (1500, 500)).tolist():
        samples = stream[: count_for_precision(repeats, stream[: repeats.min], 0)]
        low, high = median_interval(samples)
        covered.append(low <= 1 <= high)
        near.append(abs(np.median(samples) - 1) <= 0.02)
        narrow.append((high - low) / 2 <= 0.02)
    assert (np.mean(covered) >= 0.93, np.mean(near) >= 0.95, np.mean(narrow) >= 0.7) == (True,) * 3


def test_the_simulated_gate_keeps_its_promises():
    script = Path(__file__).parents[2] / "scripts/simulate-gate"
    done = subprocess.run([sys.executable, script, "--trials", "300"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "300 synthetic comparisons (seed 1): 50 cases, 10 repeats, 2% noise" in done.stdout
