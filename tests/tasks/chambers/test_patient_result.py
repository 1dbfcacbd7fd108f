import pytest

from cineloop.analysis.shunt import Finding, NonDiagnostic
from cineloop.labels import Grade, Maneuver
from cineloop.tasks.chambers.patient_result import Outcome, decide

FAILED, CLEAN = Finding(None, NonDiagnostic.NO_CONTRAST), Finding(Grade.NONE)
MINOR, SEVERE = Finding(Grade.MINOR, arrival_cycle=3), Finding(Grade.SEVERE, arrival_cycle=1)
LATE = Finding(Grade.MODERATE, arrival_cycle=4)


@pytest.mark.parametrize(
    ("rest", "valsalva", "outcome", "grade"),
    [
        (MINOR, SEVERE, Outcome.SHUNT, 3),
        (SEVERE, MINOR, Outcome.SHUNT, 3),
        (CLEAN, MINOR, Outcome.SHUNT, 1),
        (MINOR, CLEAN, Outcome.SHUNT, 1),
        (MINOR, FAILED, Outcome.SHUNT, 1),
        (LATE, MINOR, Outcome.SHUNT, 1),
        (LATE, CLEAN, Outcome.DELAYED_SHUNT, 2),
        (CLEAN, LATE, Outcome.DELAYED_SHUNT, 2),
        (LATE, FAILED, Outcome.DELAYED_SHUNT, 2),
        (CLEAN, CLEAN, Outcome.NO_SHUNT, 0),
        (FAILED, CLEAN, Outcome.NO_SHUNT, 0),
        (CLEAN, FAILED, Outcome.NON_DIAGNOSTIC, None),
        (FAILED, FAILED, Outcome.NON_DIAGNOSTIC, None),
    ],
)
def test_the_decision_table(rest, valsalva, outcome, grade):
    result = decide([(Maneuver.REST, rest), (Maneuver.VALSALVA, valsalva)])
    assert (result.outcome, result.grade) == (outcome, grade)
    assert ("Valsalva" in result.reason) == (valsalva is FAILED)


@pytest.mark.parametrize("maneuver", [Maneuver.REST, None])
def test_only_valsalva_rules_a_shunt_out(maneuver):
    assert decide([(maneuver, CLEAN)]).outcome is Outcome.NON_DIAGNOSTIC
    assert decide([(maneuver, MINOR)]).outcome is Outcome.SHUNT


def test_a_repeated_valsalva_makes_up_for_a_failed_one():
    assert decide([(Maneuver.VALSALVA, FAILED), (Maneuver.VALSALVA, CLEAN)]).outcome is Outcome.NO_SHUNT
