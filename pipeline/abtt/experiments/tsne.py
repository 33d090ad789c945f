"""A t-SNE picture of chosen words, with an arrow from their place in one table to another's."""

from typing import Any

import numpy as np

from abtt.errors import InputError, printable, require
from abtt.evaluation.lexicon import Lexicon, look_up
from abtt.evaluation.plotting import AFTER, BEFORE, picture_target, write_picture
from abtt.experiments import presets
from abtt.jobs.session import open_session
from abtt.maths.affine import unit_rows
from abtt.options import METHOD, Options
from abtt.storage.location import Location

_YEARS = [str(year) for year in range(1900, 2030)]
_MIN_WORDS = 4
_ARROWS = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.002, "color": "#c4c9d1"}


def tsne(
    source: str,
    picture: str,
    options: Options,
    preset: str,
    seed: int,
    against: str | None = None,
    words: str | None = None,
) -> dict[str, Any]:
    iterations = presets.TSNE_ITERATIONS[preset]
    target = picture_target(picture, options.committing.overwrite)
    embed = require("sklearn.manifold", "eval").TSNE
    wanted = list(dict.fromkeys(word.strip() for word in words.split(","))) if words else _YEARS

    def rows_of(table: str, settings: Options, processes: bool) -> tuple[Lexicon, np.ndarray]:
        with open_session(table, settings, fits=processes) as session:
            lexicon = look_up(session.table, wanted, session.runner)
            return lexicon, session.affine(lexicon.vectors) if processes else lexicon.vectors

    processes = not against or bool(options.changed((*METHOD, "transform")))
    second, ends = rows_of(against or source, options, processes)
    first = rows_of(source, options, False)[0] if against else second
    shared = [word for word in wanted if word in first.places and word in second.places]
    if len(shared) < _MIN_WORDS:
        raise InputError(
            f"only {len(shared)} of the words were found, and t-SNE needs {_MIN_WORDS}",
            "Choose others with --words A,B,C,D.",
        )
    sides = [
        table[[lexicon.places[w] for w in shared]]
        for lexicon, table in ((first, first.vectors), (second, ends))
    ]
    # Unit length, or the picture would show only that the tables differ in scale.
    width = max(side.shape[1] for side in sides)
    padded = [np.pad(side, ((0, 0), (0, width - side.shape[1]))) for side in sides]
    joint = unit_rows(np.vstack(padded))
    model = embed(perplexity=min(30, (len(joint) - 1) / 3), max_iter=iterations, random_state=seed)
    starts, stops = np.split(model.fit_transform(joint), 2)
    names = ["raw", "processed"]
    if against:
        names = [Location.parse(path).name for path in (source, against)]

    def draw(axes: Any) -> None:
        axes.quiver(*starts.T, *(stops - starts).T, **_ARROWS)
        dots = [
            axes.scatter(*starts.T, s=10, color=BEFORE),
            axes.scatter(*stops.T, s=10, color=AFTER),
        ]
        for word, point in list(zip(shared, stops, strict=True))[:: -(-len(shared) // 30)]:
            axes.annotate(
                printable(word), point, xytext=(3, 3), textcoords="offset points", fontsize=7
            )
        axes.legend(dots, list(map(printable, names)))
        axes.set_axis_off()

    write_picture(target, draw, options.committing.overwrite)
    points = zip(shared, starts.tolist(), stops.tolist(), strict=True)
    return {
        "picture": str(target),
        "tables": names,
        "points": [{"word": word, "from": start, "to": stop} for word, start, stop in points],
        "missing": [word for word in wanted if word not in shared],
    }
