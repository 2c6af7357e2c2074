"""What a results directory holds before a sweep adds to it."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Collection, Iterable

from acrobot_jax.results.directory import Directory, Manifest
from acrobot_jax.results.records import FINISHED, Record


@dataclasses.dataclass(frozen=True)
class Survey:
    manifest: Manifest | None
    finished: list[Record]  # without their arrays
    begun: list[Record]
    paused: list[Record]  # with their logs

    @property
    def records(self) -> list[Record]:
        return self.finished + self.begun + self.paused

    def of(self, variants: Collection[str]) -> "Survey":
        """As if the directory held no other variant, at a cost that the others do not add to."""
        records = [record for variant in variants for record in self._by_variant[variant]]
        return Survey(
            self.manifest and self.manifest.model_copy(update={"variants": list(variants)}),
            finished=[record for record in records if record.status in FINISHED],
            begun=[record for record in records if record.status == "running"],
            paused=[record for record in records if record.status == "paused"],
        )

    def again(self, directory: Directory, ids: Iterable[str]) -> "Survey":
        """Of its own runs and those with these `ids`, as they are now."""
        among = {*ids, *(record.id for record in self.records)}
        return _surveyed(directory, self.manifest, repair=True, among=sorted(among))

    @functools.cached_property
    def _by_variant(self) -> defaultdict[str, list[Record]]:
        grouped = defaultdict(list)
        for record in self.records:
            grouped[record.run.configuration.variant].append(record)
        return grouped


def survey(directory: Directory, *, repair: bool) -> Survey:
    """Reads every run. `repair` sets damaged files aside."""
    return _surveyed(directory, directory.earlier_manifest(), repair=repair)


def _surveyed(
    directory: Directory, manifest: Manifest | None, *, repair: bool, among: list[str] | None = None
) -> Survey:
    finished, begun, paused = (
        folder.survey(repair=repair, among=among)
        for folder in (directory.runs, directory.checkpoints, directory.paused)
    )
    return Survey(
        manifest,
        finished=list(map(Record.without_arrays, finished)),
        begun=list(map(Record.without_arrays, begun)),
        paused=list(paused),
    )
