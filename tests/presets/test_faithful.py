"""The comparison with the reference runs must be able to fail."""

import numpy as np
import pandas as pd

from benchmarks.study import faithful


def test_holm_matches_a_hand_computed_case():
    corrected = faithful.holm(np.array([0.04, 0.01, 0.03, 0.5]))
    np.testing.assert_allclose(corrected, [0.09, 0.04, 0.09, 0.5])


def test_half_of_the_reference_agrees_with_the_other_half_until_it_is_shifted():
    reference = pd.read_csv(faithful.REFERENCE).drop(columns="final_std")
    ours, theirs = (
        reference[reference["seed"] % 2 == half].drop(columns="seed") for half in (0, 1)
    )
    assert faithful.compare(ours, theirs)["corrected"].min() >= faithful.ALPHA

    worse = ours.assign(final_mean=ours["final_mean"] - 10 * (ours["case"] == "c"))
    tests = faithful.compare(worse, theirs)
    failed = tests[tests["corrected"] < faithful.ALPHA]
    assert failed[["case", "measure"]].values.tolist() == [["c", "final_mean"]]


def test_the_random_case_fails_on_other_scores():
    scores = np.random.default_rng(0).normal(-953, 119, (16, 2500))
    assert faithful.random_case(scores)[1]
    assert not faithful.random_case(scores + 10)[1]
