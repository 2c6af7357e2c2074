"""What a file may import, and what a mistake in a user's code is told."""

import re
import shutil
from pathlib import Path

import jax
import pytest

import acrobot_jax
from acrobot_jax import InputError, agents
from acrobot_jax.engine.own_code import identified
from acrobot_jax.settings.sources import read_experiment

EXAMPLES = Path(__file__).parents[2] / "examples"


def check(file):
    return identified([c.settings for c in read_experiment(file).configurations()])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('env = "os:mkdir"', "must be a class of a gymnax environment; only a module beside"),
        ('agent = "os:mkdir"', "must be a class of a subclass"),
        ('network = "os:mkdir"', "must be a class of a flax module"),
        ('env = "pathlib:Path"', "must be a class of a gymnax environment"),
        ('env = "gymnax:make"', "only a module beside the file may offer a function"),
        ('env = "pip.__main__:x"', 'must be "module:Name"'),
        ('env = "../up:Env"', 'must be "module:Name"'),
        (
            'env = "no_such_module:Env"',
            "the module no_such_module is not in .* and is not installed",
        ),
        ('env = "gymnax.environments:CartPol"', "did you mean 'CartPole'"),
    ],
)
def test_a_file_on_its_own_can_have_nothing_called(line, message, cli, tmp_path):
    Path("e.toml").write_text(f'{line}\nenv_options.path = "made"\n')

    output = cli("run", "e.toml")

    assert output.code == 2 and re.search(message, output.err) and output.err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["e.toml"]


def test_an_installed_class_and_a_built_in_constructor_take_options():
    sizes = {"grid": {"env_options.size": [3, 5]}, "agent": "random"}
    for env in ("DeepSea-bsuite", "gymnax.environments:DeepSea"):
        assert [s.max_episode_steps for s in check(sizes | {"env": env})] == [3, 5]
    with pytest.raises(InputError, match=r"env_options .*unexpected keyword argument 'sise'"):
        check({"env": "DeepSea-bsuite", "env_options": {"sise": 3}})
    with pytest.raises(InputError, match="network_options need a network"):
        check({"network_options": {"width": 3}})


def test_a_function_beside_the_file_may_use_its_neighbours_and_is_read_anew(tmp_path):
    shutil.copy(EXAMPLES / "corridor.py", tmp_path / "hallway.py")
    # Named like a module of the standard library, which it must not hide.
    (tmp_path / "random.py").write_text(
        "import hallway\n\ndef make(extra):\n    return hallway.Corridor(2 + extra)\n"
    )
    file = tmp_path / "e.toml"
    file.write_text('env = "random:make"\nenv_options.extra = 1\nagent = "random"\n')
    [before], [again] = check(file), check(file)

    text = (tmp_path / "hallway.py").read_text()
    (tmp_path / "hallway.py").write_text(text.replace("float32(-1)", "float32(-2)"))

    assert again.fingerprint == before.fingerprint != check(file)[0].fingerprint
    assert read_experiment(file).code.sources.keys() == {"random.py", "hallway.py"}
    assert __import__("random").randint and not list(tmp_path.glob("__pycache__"))


# The example, what to break in it, the line to point at, and what to say.
MISTAKES = {
    "an import": (
        "munchausen",
        "import jax\n",
        "import jaxx\n",
        "import jaxx",
        "No module named 'jaxx'",
    ),
    "syntax": ("munchausen", "tau = settings", "tau == = settings", "tau == =", "SyntaxError"),
    "a misspelled setting": (
        "munchausen",
        "settings.temperature",
        "settings.temp",
        "settings.temp",
        "no setting 'temp'",
    ),
    "shapes that clash": (
        "munchausen",
        "(later, 1)",
        "(later, 0)",
        "    return batch",
        "incompatible shapes",
    ),
    "a piece's shape": (
        "munchausen",
        "* soft_value,",
        "* soft_value[:, None],",
        "def soft_target",
        r"shape \[32\].*float32\[32, 32\]",
    ),
    "a metric's shape": (
        "munchausen",
        "bonus.mean()",
        "bonus",
        "def soft_target",
        r"'bonus' as float32\[32\], not one number",
    ),
    "a metric's name": (
        "munchausen",
        '{"bonus"',
        '{"a/b"',
        "def soft_target",
        "a name has letters",
    ),
    "an unknown piece": (
        "munchausen",
        "target=soft",
        "targets=soft",
        "    functions =",
        "no piece 'targets'",
    ),
    "a taken name": (
        "munchausen",
        "bonus_weight: T",
        "seed: T",
        "class Munchausen",
        "'seed', a name that is taken",
    ),
    "a missing function": (
        "q_table",
        "step, preferences)",
        "step)",
        "    functions =",
        "missing 1 required.*'preferences'",
    ),
    "no functions": (
        "q_table",
        "    functions = Agent(init, step, preferences)\n",
        "",
        "class QTable",
        "must set `functions",
    ),
    "no clock": ("q_table", "events.start_clock()", "0", "def init", "`params` and a `clock`"),
    "a state that changes": (
        "q_table",
        'State({"table": table},',
        'State({"table": table[0]},',
        "def step",
        r"changes state.params\['table'\] from float32\[4, 2\] to float32\[2\]",
    ),
    "no time axis": ("q_table", "column[None]", "column", "def step", r"by \[time, environment\]"),
    "no stride": ("q_table", "START), 1)", "START), 3)", "def step", "need a `stride`"),
    "a policy's shape": (
        "q_table",
        'observations @ params["table"]',
        "observations",
        "def preferences",
        r"must give \[5, 2\]",
    ),
}


@pytest.mark.parametrize(
    ("module", "right", "wrong", "at", "message"), MISTAKES.values(), ids=MISTAKES
)
def test_a_mistake_is_named_at_its_line(module, right, wrong, at, message, tmp_path):
    text = (EXAMPLES / f"{module}.py").read_text().replace(right, wrong)
    (tmp_path / "mine.py").write_text(text)
    name = {"munchausen": "Munchausen", "q_table": "QTable"}[module]
    (tmp_path / "e.toml").write_text(f'env = "CartPole-v1"\nagent = "mine:{name}"\n')

    with pytest.raises(InputError, match=message) as refusal:
        acrobot_jax.run(tmp_path / "e.toml", tmp_path / "out")

    line = text[: text.index(at)].count("\n") + 1
    assert f"{tmp_path / 'mine.py'}, line {line}: " in str(refusal.value)
    assert "\n" not in str(refusal.value) and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("temperature = -1", "temperature = -1: must be greater than 0"),
        ("temprature = 1", "did you mean 'temperature'"),
        ('log_info = "dicount"', "unknown log_info entry 'dicount'; did you mean 'discount'"),
        ('log_info = "final_observation"', "'final_observation' is not one number"),
    ],
)
def test_a_users_settings_are_validated(line, message, tmp_path):
    shutil.copy(EXAMPLES / "munchausen.py", tmp_path)
    (tmp_path / "e.toml").write_text(f'agent = "munchausen:Munchausen"\n{line}\n')
    with pytest.raises(InputError, match=message):
        check(tmp_path / "e.toml")


@pytest.mark.thorough
def test_an_agent_that_forgets_its_clock_is_stopped(tmp_path):
    text = (EXAMPLES / "q_table.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace("streams, clock)", "streams, state.clock)"))
    (tmp_path / "e.toml").write_text('env = "CartPole-v1"\nagent = "mine:QTable"\nseeds = 1')
    with pytest.raises(InputError, match=r"mine.py, line \d+: step does not advance its clock"):
        acrobot_jax.run(tmp_path / "e.toml")


def test_a_function_that_takes_outputs_makes_the_critic_too(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import flax.linen as nn\ndef net(outputs):\n    return nn.Sequential([nn.Dense(outputs)])"
    )
    (tmp_path / "e.toml").write_text('agent = "actor_critic"\nnetwork = "mine:net"')
    agent, settings = agents.build(*check(tmp_path / "e.toml"))
    state = jax.eval_shape(agent.init, settings, jax.random.key(0))
    assert [tree["layers_0"]["bias"].shape for tree in (state.params, state.critic)] == [(3,), (1,)]
