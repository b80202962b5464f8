import numpy as np
import pytest
from scipy.stats import ks_2samp

from demur.inputs import InputWarning
from demur.selection.audits import AuditCount, audited_error
from demur.selection.drift import drift, is_beyond_chance, risen_warnings, warning_shares


def test_the_weighted_error_is_unbiased_and_its_interval_covers_it():
    """Two policies answer equally many, and the worse is audited a tenth as often."""
    random, estimates = np.random.default_rng(0), []
    for _ in range(1000):
        counts = []
        for version, (probability, error) in enumerate([(0.2, 0.02), (0.02, 0.1)]):
            sampled = int(random.binomial(5000, probability))
            wrong = int(random.binomial(sampled, error))
            counts.append(AuditCount("model", version, probability, sampled, sampled, wrong))
        estimates.append(audited_error(counts))
    assert np.mean([each.error for each in estimates]) == pytest.approx(0.06, abs=0.002)
    assert np.mean([each.lower <= 0.06 <= each.upper for each in estimates]) >= 0.94


def test_drift_is_the_kolmogorov_smirnov_distance():
    random = np.random.default_rng(0)
    live, calibration = random.random(300).round(1), random.beta(1, 3, 500).round(1)
    live[:40] = np.inf
    assert drift(live, calibration) == pytest.approx(ks_2samp(live, calibration).statistic)


def test_drift_is_judged_against_chance():
    random = np.random.default_rng(0)

    def alarms(power, calibration):
        draws = ((random.random(1000) ** power, random.random(calibration)) for _ in range(300))
        return np.mean([is_beyond_chance(drift(*each), 1000, calibration) for each in draws])

    assert alarms(power=1, calibration=60) == alarms(power=1, calibration=2000) == 0
    assert alarms(power=1.8, calibration=600) > 0.99  # A drift of 0.21.


@pytest.mark.parametrize(
    ("usual", "live", "alarms"), [(0.01, 0.01, 0), (0.3, 0.3, 0), (0.3, 0.6, 1), (0, 0.15, 1)]
)
def test_warnings_have_risen_only_beyond_the_calibration_cases(usual, live, alarms):
    random, warning = np.random.default_rng(0), InputWarning(code="unseen_category", field="shop")
    found = []
    for _ in range(200):
        shares = warning_shares([[warning] * int(lot < usual) for lot in random.random(300)])
        found.append(len(risen_warnings({warning: random.binomial(1000, live)}, 1000, shares, 300)))
    assert np.mean(found) == alarms
