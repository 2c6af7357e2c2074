"""`init_from`: finding the stored run whose weights each new run starts with."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from acrobot_jax.agents import prepare
from acrobot_jax.engine import scoring
from acrobot_jax.results.directory import Directory, Manifest
from acrobot_jax.results.records import Record
from acrobot_jax.results.selection import select
from acrobot_jax.settings import InputError, NetworkSettings, Settings
from acrobot_jax.settings.errors import explained
from acrobot_jax.settings.paths import expanded
from acrobot_jax.settings.runs import Configuration, Parent, Run, configurations_of, spell

# With another value of one of these, the same weights would be another policy.
POLICY_KEYS = NetworkSettings.model_fields.keys() - {*Settings.model_fields, "initializer"}
POLICY_KEYS |= {"normalize"}


def with_parents(runs: Sequence[Run]) -> list[Run]:
    """Refuses a run whose parent is missing, is not the only match, or does not fit."""
    children = defaultdict(list)
    for configuration in (c for c in configurations_of(runs) if c.settings.init_from):
        children[configuration.settings.init_from].append(configuration)
    sources = functools.cache(lambda path: _Source(path, children[path]))

    def with_parent(run: Run) -> Run:
        if not (path := run.settings.init_from):
            return run
        with explained(f"init_from = {path}: "):
            return dataclasses.replace(run, parent=sources(path).parent_of(run))

    return list(map(with_parent, runs))


def refuse_other_parents(runs: Sequence[Run], stored: Iterable[Record], place: Path) -> None:
    """A variant's seed must not come to stand for two runs."""
    parents = {(run.configuration.id, run.seed): run.parent for run in runs if run.parent}
    for record in stored:
        was, now = record.run.parent, parents.get((record.run.configuration.id, record.run.seed))
        if was and now and was.digest != now.digest:
            raise InputError(
                f"{place} holds {record.id}, which started from weights with the digest "
                f"{was.digest}; init_from now gives {now.digest}. Use another --out, or give the "
                "variant a new name."
            )


class _Source:
    """What one value of `init_from` offers to the configurations that have it."""

    def __init__(self, path: str, children: Sequence[Configuration]) -> None:
        self._directory, name = _split(expanded(path))
        self._read = functools.cache(self._parent)
        if name:
            self._only = select(self._directory, name)
            self._origins = {child.id: self._only.run.configuration for child in children}
        else:
            stored = list(map(Record.without_arrays, self._directory.runs.survey(repair=False)))
            self._ids = {(r.run.configuration.id, r.run.seed): r.id for r in stored}
            self._origins = _origins(children, stored, self._directory.manifest())
        self._named, self._unchecked = bool(name), {child.id for child in children}

    def parent_of(self, run: Run) -> Parent:
        child, origin = run.configuration, self._origins[run.configuration.id]
        if not (self._named or (origin.id, run.seed) in self._ids):
            raise InputError(
                f"{origin.id} has no finished run of seed {run.seed}; train it, or name one run "
                "as DIR/ID"
            )
        parent = self._read(self._only.id if self._named else self._ids[origin.id, run.seed])
        if child.id in self._unchecked:
            _check_fit(child, origin, parent)
            self._unchecked.remove(child.id)
        return parent

    def _parent(self, run_id: str) -> Parent:
        record = self._directory.runs.read(run_id)
        if record.status != "done" or not record.weights:
            raise InputError(f"{run_id} {'diverged' if record.weights else 'has no weights'}")
        return Parent(run_id, record.digest, record.weights, record.critic)


def _origins(
    children: Sequence[Configuration], stored: Sequence[Record], manifest: Manifest
) -> dict[str, Configuration]:
    """The stored configuration that each child continues. It may be stored there itself."""
    own, by_id = {child.id for child in children}, {r.id: r.run.configuration for r in stored}
    candidates = [c for c in configurations_of(r.run for r in stored) if c.id not in own]
    chosen = {
        record.run.configuration.id: by_id[record.run.parent.run]
        for record in stored
        if record.run.parent and record.run.parent.run in by_id
    }

    def place(configuration: Configuration, key: str) -> str:
        return spell(configuration.variant if key == "variant" else configuration.flat.get(key))

    def varies(among: Sequence[Configuration], key: str) -> bool:
        return len({place(configuration, key) for configuration in among}) > 1

    def is_shared(key: str) -> bool:
        return not {place(c, key) for c in children}.isdisjoint(place(c, key) for c in candidates)

    # The children's own variety counts too: the part of a grid that they want may be unfinished.
    keys = [
        key
        for key in dict.fromkeys(["variant", "env", *manifest.axes])
        if is_shared(key)
        and (
            varies(candidates, key)
            or (key in (*manifest.axes, "variant") and varies(children, key))
        )
    ]
    at_place = defaultdict(list)
    for candidate in candidates:
        at_place[tuple(place(candidate, key) for key in keys)].append(candidate)
    for child in (child for child in children if child.id not in chosen):
        found = at_place[tuple(place(child, key) for key in keys)]
        wanted = ", ".join(f"{key} = {place(child, key)}" for key in keys)
        if not found:
            raise InputError(f"it holds no finished run{' with ' * bool(keys)}{wanted}")
        if len(found) > 1:
            raise InputError(
                f"{len(found):,} of its configurations could be meant, such as {found[0].id} and "
                f"{found[1].id}; name one run as DIR/ID, or use its variant's name and grid point"
            )
        chosen[child.id] = found[0]
    return chosen


def _split(path: Path) -> tuple[Directory, str | None]:
    """A results directory, and the run that the path names in it."""
    if path.parent.name == "runs" and path.is_file():  # as a shell completes it
        return Directory(path.parents[1]), path.stem
    named = not path.is_dir() and (path.parent / "runs").is_dir()
    directory = Directory(path.parent if named else path)
    directory.manifest()  # refuses one that holds no results
    return directory, path.name if named else None


def _check_fit(child: Configuration, stored: Configuration, parent: Parent) -> None:
    for key in sorted(k for k in child.flat | stored.flat if k.partition(".")[0] in POLICY_KEYS):
        was, now = (spell(each.flat.get(key, False)) for each in (stored, child))
        if was != now:
            raise InputError(f"{parent.run} has {key} = {was}, and this run has {now}")
    settings = prepare(child.settings, replay_rows=0)
    scoring.params_of(scoring.Player(settings, parent.weights, 0), parent.run)
