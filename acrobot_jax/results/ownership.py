"""Telling the program's own files from a user's, which no command may replace."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path

import tomli_w

from acrobot_jax.settings import InputError
from acrobot_jax.settings.experiment import JUDGING

_EVALUATION_HEADER = re.compile(
    rb"run,variant,seed,mean,std(,(configuration|status|policy|episodes|overrides|weights))+\r?\n"
)
_TRIALS_START = re.compile(rb"trial,.*\ntrial-\d{3,},")
_ONNX_START = re.compile(rb"\x08.\x12\x0bacrobot-jax", re.DOTALL)  # IR version, then producer
_EXPERIMENT_KEYS = {"seeds", "grid", "variants"}


def claim(path: Path, is_ours: Callable[[bytes], bool]) -> None:
    """Refuses a path at which there is anything but a file whose content `is_ours`."""
    if path.is_symlink() or (path.exists() and not (path.is_file() and is_ours(path.read_bytes()))):
        raise InputError(
            f"{path} would be overwritten, and acrobot-jax did not write it as it is; "
            "move or delete it first"
        )


def is_evaluation(content: bytes) -> bool:
    return bool(_EVALUATION_HEADER.match(content))


def is_trials(content: bytes) -> bool:
    return bool(_TRIALS_START.match(content))


def is_model(content: bytes) -> bool:
    return bool(_ONNX_START.match(content))


def is_experiment(content: bytes) -> bool:
    """In the spelled-out form of `experiment.toml` and `winner.toml`, with no comment added."""
    try:
        parsed = tomllib.loads(content.decode())
    except ValueError:
        return False
    uncommented = content.count(b"#") == tomli_w.dumps(parsed).count("#")
    return uncommented and parsed.keys() - {*JUDGING, "envs"} == _EXPERIMENT_KEYS
