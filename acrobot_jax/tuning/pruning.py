"""Optuna's pruners, which say whether a trial goes on from a rung."""

from collections import defaultdict

import optuna

from acrobot_jax.settings.search import PrunerName

PARTS = 9  # of a budget
RUNGS = (1, 3)  # the parts after which a trial can be stopped
REDUCTION = 3  # one trial in this many goes on


class Pruner:
    def __init__(self, name: PrunerName | None) -> None:
        self.rungs = RUNGS if name else ()
        # Hyperband picks a trial's bracket by the study's name, which is random by default.
        self._study = optuna.create_study(
            study_name="search",
            direction="maximize",
            sampler=optuna.samplers.RandomSampler(0),
            pruner=_pruner(name),
        )
        self._trials: dict[str, optuna.Trial] = defaultdict(self._study.ask)

    def next_rung(self, part: int) -> int:
        """The end of the budget is the last."""
        return next((rung for rung in self.rungs if rung > part), PARTS)

    def stops(self, name: str, rung: int, score: float) -> bool:
        self._trials[name].report(score, rung)
        return self._trials[name].should_prune()

    def finished(self, name: str, merit: float) -> None:
        self._study.tell(self._trials[name], merit)


def _pruner(name: PrunerName | None) -> optuna.pruners.BasePruner:
    match name:
        case "halving":
            return optuna.pruners.SuccessiveHalvingPruner(RUNGS[0], REDUCTION)
        case "hyperband":
            return optuna.pruners.HyperbandPruner(RUNGS[0], RUNGS[-1], REDUCTION)
        case "median":
            return optuna.pruners.MedianPruner()
    return optuna.pruners.NopPruner()
