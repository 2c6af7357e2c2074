"""What a search shows besides its winner, and searching over several environments."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import acrobot_jax
from acrobot_jax import InputError
from acrobot_jax.settings.search import Interval
from acrobot_jax.tuning.figure import settings_figure
from acrobot_jax.tuning.importance import importance
from tests.fixtures.experiments import TINY, train
from tests.fixtures.searching import no_search_figure, pretend_to_learn  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_figures")
UNIT = Interval(low=0, high=1)
SEARCH = TINY | {"steps": 900, "search": {"gamma": {"low": 0, "high": 1}}}
TWO = SEARCH | {"grid": {"env": ["CartPole-v1", "Acrobot-v1"]}}
TWO |= {"tune": {"trials": 7, "batch": 3, "fresh_seeds": 2}}


def shares(search, columns, scores):
    table = importance(search, pd.DataFrame(columns).to_dict("records"), scores)
    return dict(table.to_numpy())


def test_a_lone_choice_has_the_effect_size_of_a_kruskal_wallis_test():
    rng = np.random.default_rng(0)
    choice = rng.integers(3, size=30)
    scores = (choice == 1) + rng.normal(size=30)

    h = stats.kruskal(*(scores[choice == c] for c in range(3))).statistic
    found = shares({"a": [0, 1, 2]}, {"a": choice}, scores)
    assert found["a"] == pytest.approx((h - 3 + 1) / (30 - 3), abs=1e-4) and found["a"] > 0.05


def test_a_peak_matters_and_a_setting_that_only_follows_it_does_not():
    rng = np.random.default_rng(0)
    peaked = rng.uniform(size=60)
    scores = -abs(peaked - 0.5)
    columns = {"idle": scores + 0.15 * rng.normal(size=60), "peaked": peaked}

    found = shares({"idle": UNIT, "peaked": UNIT}, columns, scores)

    assert stats.spearmanr(columns["idle"], scores).statistic > 0.5
    assert list(found) == ["peaked", "idle"] and found["peaked"] > 5 * found["idle"]


@pytest.mark.parametrize("scores", [[1, 2, 3, 4], [7] * 20])
def test_too_few_or_equal_trials_show_no_importance(scores):
    assert np.isnan(shares({"a": UNIT}, {"a": range(len(scores))}, scores)["a"])


def test_the_figure_puts_each_trial_at_its_setting_and_score():
    trials = pd.DataFrame(
        {
            "trial": list("abcd"),
            "final_score": [9, 7, np.nan, np.nan],
            "rate": [0.1, 0.2, 0.3, 0.4],
            "$x$": [[8], [4, 4], [8], [4, 4]],
            "pruned_score": [np.nan, np.nan, 2, -np.inf],
        }
    )
    weights = pd.DataFrame({"setting": ["rate", "$x$"], "importance": [0.5, np.nan]})

    rate, other = settings_figure(trials, weights, {"$x$": [[4, 4], [8]], "rate": UNIT}, "").axes

    drawn = {line.get_marker(): line.get_xydata().tolist() for line in rate.lines}
    assert drawn == {"*": [[0.1, 9]], "o": [[0.2, 7]], "x": [[0.3, 2]], "|": [[0.4, 0]]}
    assert [round(line.get_xdata()[0]) for line in other.lines] == [1, 0, 1, 0]
    assert other.get_xlabel() == "$x$" and not other.xaxis.label.get_parse_math()


@pytest.mark.thorough
def test_the_findings_outlive_a_report_and_replace_no_file_of_the_user(tmp_path, monkeypatch):
    pretend_to_learn(monkeypatch, lambda run, share: run.settings.gamma)
    experiment = SEARCH | {"tune": {"trials": 12, "fresh_seeds": 1}}
    experiment["search"] = experiment["search"] | {"target_period": [1, 2]}

    tuned = acrobot_jax.tune(experiment, tmp_path)
    acrobot_jax.report(tmp_path, tmp_path)

    _, _, _, _ = tuned
    assert tuned.importance["setting"].tolist() == ["gamma", "target_period"]
    assert tuned.figure_file.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert all(part in tuned._repr_html_() for part in (tuned.trials["trial"][0], "image/png"))
    tuned.figure_file.write_text("mine")
    with pytest.raises(InputError, match="would be overwritten"):
        acrobot_jax.tune(experiment, tmp_path)
    assert tuned.figure_file.read_text() == "mine"


def raw(gamma, seed):
    """On CartPole and on Acrobot."""
    return 100 * gamma + seed, -gamma * gamma - seed


def by_environment(run, share):
    return raw(run.settings.gamma, run.seed)[run.settings.env == "Acrobot-v1"]


def objective(gamma, seeds, ranges):
    low, high = np.transpose(ranges)
    return stats.trim_mean([(raw(gamma, seed) - low) / (high - low) for seed in seeds], 0.25, None)


@pytest.mark.usefixtures("no_search_figure")
@pytest.mark.parametrize("given", [True, pytest.param(False, marks=pytest.mark.thorough)])
def test_several_environments_are_judged_by_normalized_scores(given, tmp_path, monkeypatch, caplog):
    pretend_to_learn(monkeypatch, by_environment)
    monkeypatch.setattr("acrobot_jax.analysis.report.write_report", lambda *_: None)
    envs = {"cartpole-v1": {"score_range": [0, 50]}, "Acrobot-v1": {"steps": 1800}}
    envs["Acrobot-v1"] |= {"score_range": [-3, 1]} if given else {}

    tuned = acrobot_jax.tune(TWO | {"envs": envs}, tmp_path)

    trials = tuned.trials
    first = trials.sort_values("trial").head(3)
    seen = [raw(gamma, seed)[1] for gamma in first["gamma"] for seed in (0, 1)]
    ranges = [(0, 50), (-3, 1) if given else (min(seen), max(seen))]
    expected = [objective(gamma, (0, 1), ranges) for gamma in trials["gamma"]]
    np.testing.assert_allclose(trials["final_score"].fillna(trials["pruned_score"]), expected, 1e-5)
    assert tuned.fresh_objective == pytest.approx(objective(trials["gamma"][0], (2, 3), ranges))
    assert trials["steps_taken"][0] == 2 * (900 + 1800) and trials["pruned_at"].any()
    assert ("Acrobot-v1 has no score_range" in caplog.text) != given
    assert set(train(tuned.experiment_file)["run"].values) == set(tuned.results["run"].values)
    pd.testing.assert_frame_equal(acrobot_jax.tune(TWO | {"envs": envs}, tmp_path).trials, trials)


@pytest.mark.thorough
def test_a_range_that_the_first_batch_cannot_show_is_asked_for(tmp_path, monkeypatch):
    pretend_to_learn(monkeypatch, lambda run, share: (run.settings.env != "Acrobot-v1") * run.seed)
    with pytest.raises(InputError, match=r'\[envs."Acrobot-v1"\]: give it a score_range'):
        acrobot_jax.tune(TWO, tmp_path)
