"""The parts of a report ask for many of the same scores."""

from collections import defaultdict
from dataclasses import replace

from abtt.evaluation.bench import Bench
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks.task import Covered, Outcomes
from abtt.store.npz import transform_id


def _identity(view: Stored) -> tuple[str | None, Stored]:
    """By value, since each part fits its own maps."""
    return transform_id(view.affine) if view.affine else None, replace(view, affine=None)


class Remembering(Bench):
    """The same bench, which scores a set under a view only once."""

    def __init__(self, bench: Bench) -> None:
        vars(self).update(vars(bench))
        self._known = defaultdict[tuple, Outcomes](dict)

    def outcomes(self, sets: list[Covered], views: list[Stored], seeds: int = 10) -> list[Outcomes]:
        identities = list(map(_identity, views))

        def known(identity: tuple, covered: Covered) -> Outcomes:
            # `on` shares what is known, and may keep only the first rows.
            rows = self.session.table.rows
            return self._known[identity, rows, seeds if covered.task.shows_spread else None]

        sets = [covered for covered in sets if covered.task.is_scorable(covered)]
        # The views that lack the same sets are scored together, in one pass.
        lacking = defaultdict[tuple[Covered, ...], dict[tuple, Stored]](dict)
        for identity, view in zip(identities, views, strict=True):
            lacking[tuple(c for c in sets if c not in known(identity, c))][identity] = view
        for missing, new in lacking.items():
            scored = super().outcomes(list(missing), list(new.values()), seeds)
            for identity, found in zip(new, scored, strict=True):
                for covered, outcomes in found.items():
                    known(identity, covered)[covered] = outcomes
        return [{c: known(identity, c)[c] for c in sets} for identity in identities]
