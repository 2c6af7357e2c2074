"""Experiment files, as people save them and as the package writes and ships them."""

import tomllib

import pytest

from acrobot_jax import InputError, agents
from acrobot_jax.settings.runs import Configuration, cross
from acrobot_jax.settings.sources import parse_assignments, presets, read_experiment
from acrobot_jax.settings.spelling import to_toml

TIDY = 'env = "CartPole-v1"\nsteps = 100_000\ngamma = 1.0\n[variants."深い"]\nhidden = [4]\n'


def resolved(experiment):
    return [
        Configuration(c.variant, agents.resolve(c.settings)) for c in experiment.configurations()
    ]


def ids(source):
    experiment = read_experiment(source)
    return [run.id for run in cross(resolved(experiment), experiment.seeds)]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + TIDY, id="byte-order mark"),
        pytest.param(TIDY.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(TIDY.rstrip(), id="no last newline"),
        pytest.param(TIDY.replace("100_000", "1e5"), id="a float for an integer"),
        pytest.param(TIDY.replace("1.0", "1"), id="an integer for a float"),
        pytest.param(TIDY.replace("CartPole-v1", "cartpole-V1"), id="letter case"),
        pytest.param('agent = "DQN"\n' + TIDY, id="the agent's letter case"),
        pytest.param(TIDY.replace("1.0", "0.5") + "[grid]\ngamma = [1]", id="one-value axis"),
        pytest.param(TIDY.replace("1.0", "0.5") + "[grid]\ngamma = 1", id="bare axis"),
    ],
)
def test_a_file_as_people_save_it_means_the_same_runs(tmp_path, text):
    path = tmp_path / "saved.toml"
    path.write_bytes(text.encode())
    assert ids(path) == ids(tomllib.loads(TIDY))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seeds = 1\ngamma = = 2\nsteps = 3\n", "not valid TOML.*line 2"),
        (b"seeds = 1\nhidden = [1,", "not valid TOML.*line 2"),
        (b"gamma = 1\ngamma = 1", "not valid TOML.*line 2"),
        ("seeds = 1".encode("utf-16"), "save the file as UTF-8"),
        (b"gama = 1", "unknown setting 'gama'"),
        (b"# nothing yet\n", "the file is empty"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.toml: .*{message}"):
        read_experiment(tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("line", "character"),
    [
        ("gamma =\xa00.9", "U+00A0 NO-BREAK SPACE"),
        ("\xa0\xa0gamma = 0.9", "U+00A0 NO-BREAK SPACE"),
        ("steps = 100\u202f000", "U+202F NARROW NO-BREAK SPACE"),
        ("gamma = 0.9\u200b", "U+200B ZERO WIDTH SPACE"),
        ("\ufeffgamma = 0.9", "U+FEFF ZERO WIDTH NO-BREAK SPACE"),
        ("learning_rate = 1e\u22123", "U+2212 MINUS SIGN"),
        ("agent = “dqn”", "U+201C LEFT DOUBLE QUOTATION MARK, U+201D RIGHT DOUBLE QUOTATION MARK"),
        ('agent = "dqn”', "U+201D RIGHT DOUBLE QUOTATION MARK"),
        ("agent = 'dqn’", "U+2019 RIGHT SINGLE QUOTATION MARK"),
        ("g\u0430mma = 0.9", "U+0430 CYRILLIC SMALL LETTER A"),
        ("hidden = [4，4]", "U+FF0C FULLWIDTH COMMA"),
        ("gamma = 0.9\x00", "U+0000"),
        ('"深い" = = 1  # “sic”', None),
    ],
)
def test_a_toml_error_shows_its_line_and_names_what_hides_there(line, character, tmp_path):
    (tmp_path / "e.toml").write_text(f"seeds = 1  # γ – 1\n{line}\nepisodes = 3\n", "utf-8")
    with pytest.raises(InputError, match="line 2") as caught:
        read_experiment(tmp_path / "e.toml")
    assert str(caught.value).endswith(repr(line) + (f"; it holds {character}" if character else ""))


@pytest.mark.parametrize(
    ("assignment", "character"),
    [
        ("solved_score=\u2212100", "MINUS SIGN"),
        ("env_options.size=\u22121", "MINUS SIGN"),  # any string would pass for an option
        ("hidden=[4,\xa04]", "NO-BREAK SPACE"),
        ("agent=“dqn”", "LEFT DOUBLE QUOTATION MARK"),
        ("gamma\u200b=0.5", "ZERO WIDTH SPACE"),
        ("gamma＝0.5", "FULLWIDTH EQUALS SIGN"),
        ('env="CartPole\u2011v1"', "NON-BREAKING HYPHEN"),
        ("activation=r\u0435lu", "CYRILLIC SMALL LETTER IE"),
        ('seeds="0\u20138"', "EN DASH"),
    ],
)
def test_a_look_alike_in_a_key_or_a_value_is_named(assignment, character):
    with pytest.raises(InputError, match=character):
        ids(read_experiment({}).overridden(parse_assignments([assignment])))


def test_other_scripts_and_quoted_text_pass_as_values():
    assert parse_assignments(["a=深い", 'b="1–2"']) == {"a": "深い", "b": "1–2"}


def test_what_is_not_a_file_is_refused(tmp_path):
    for source, message in [
        (tmp_path / "absent.toml", "no such experiment file"),
        (tmp_path, "is a directory"),
        ("five_cases", "did you mean 'five-cases'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_experiment(source)


@pytest.mark.parametrize(
    "source",
    [
        *presets(),
        {"seeds": [9, 2], "variants": {'a "b".c': {}, "深い": {"episodes": 3}}},
        {"grid": {"max_grad_norm": [False, 1], "hidden": [[], [4, 4]], "episodes": [1, 2]}},
        {"grid": {"env_params": {"dt": [0.1, 1]}}, "variants": {"e": {"agent": "random"}}},
        {"grid": {"env": ["cartpole-v1", "Acrobot-v1", "MountainCar-v0"]}},
        {"grid": {"agent": ["dqn", "reinforce", "actor_critic", "random"], "gamma": [0.5, 1]}},
        {"grid": {"agent": ["genetic", "random"], "population": [50]}, "steps": 5},
        {"grid": {"gamma": [0.5, 1]}, "variants": {"a": {}, "e": {"agent": "random"}}},
    ],
    ids=str,
)
def test_the_written_experiment_means_the_same_runs(source):
    experiment = read_experiment(source)
    assert ids(tomllib.loads(to_toml(experiment, resolved(experiment)))) == ids(source)


STUDY = {
    "agent": "dqn",
    "activation": "relu",
    "initializer": "glorot",
    "layer_norm": False,
    "scale_observations": False,
    "gamma": 0.99,
    "learning_rate": 1e-3,
    "learning_rate_decay": 0,
    "adam_epsilon": 1e-7,
    "max_grad_norm": False,
    "num_envs": 1,
    "update_period": 1,
    "updates_per_step": 1,
    "batch_size": 32,
    "warmup_steps": 0,
    "replay_capacity": 100_000,
    "n_step": 1,
    "prioritized": False,
    "target_network": False,
    "double_q": False,
    "bootstrap_timeouts": False,
    "terminal_reward": False,
    "dueling": False,
    "quantiles": False,
    "huber_delta": False,
    "average_loss_over_actions": True,
}


def test_the_five_cases_are_the_studys():
    expected = {
        "a": STUDY | {"hidden": [32, 64], "action_repeat": 1},
        "b": STUDY | {"hidden": [32, 64, 64], "action_repeat": 4},
        "c": STUDY | {"hidden": [32, 64, 64], "action_repeat": 1},
        "d": STUDY | {"hidden": [32, 64], "action_repeat": 4},
        "e": {"agent": "random", "action_repeat": 1},
    }
    shared = {"env": "Acrobot-v1", "episodes": 2500, "max_episode_steps": 1000}
    cases = {c.variant: c.flat for c in read_experiment("five-cases").configurations()}
    assert list(cases) == list(expected)
    for name, flat in cases.items():
        assert {key: flat[key] for key in shared | expected[name]} == shared | expected[name]
