import shutil
from importlib.metadata import version
from pathlib import Path

import acrobot_jax
from tests.fixtures.experiments import TINY, train


def pins(directory):
    lines = (directory / "requirements.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def test_it_pins_what_is_installed_and_no_package_from_a_local_folder(trained):
    for name in ("jax", "jaxlib", "numpy", "gymnax", "ml-dtypes"):
        assert pins(trained)[name] == version(name)
    assert "acrobot-jax" not in pins(trained)
    assert f"# acrobot-jax=={acrobot_jax.__version__}" in (trained / "requirements.txt").read_text()


def test_a_command_that_trains_nothing_claims_no_versions_of_its_own(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1", tmp_path / "old")

    train(old / "experiment.toml", old, overrides={"final_episodes": 0})

    assert pins(old).keys() == {"jax", "jaxlib", "flax", "optax", "gymnax"}
    assert "# acrobot-jax==0.1.0" in (old / "requirements.txt").read_text()


def test_a_file_that_the_user_has_added_to_is_kept(trained, caplog):
    train(TINY, trained, seeds=5)
    assert not caplog.text
    with (trained / "requirements.txt").open("a") as file:
        file.write("mine==1\n")
    train(TINY, trained, seeds=6)
    assert pins(trained)["mine"] == "1" and "left as it is" in caplog.text
