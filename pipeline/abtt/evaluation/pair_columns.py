"""Which columns of a file of scored pairs hold the two texts, and which the score."""

import logging
import re
from itertools import combinations

log = logging.getLogger(__name__)

_SCORE_NAMES = (r"^score$", r"score|similarity|relatedness|simlex999$|gold|human")


def _twins(left: str, right: str) -> bool:
    """Such as word1 and word2, or sentence_A and sentence_B. Bare numbers name nothing."""
    ends = (left[-1:] + right[-1:]).lower()
    return left[:-1] == right[:-1] and ends in ("12", "ab") and not left.isdigit()


def text_columns(
    names: list[str], columns: list[tuple[str, ...]], numeric: list[int]
) -> tuple[int, int] | None:
    """From a header and a sample of each column. None if it would be a guess."""
    texts = [i for i, cells in enumerate(columns) if i not in numeric and any(cells)]
    if len(texts) < 2:  # the words are numbers themselves
        return (0, 1) if len(columns) == 3 and 2 in numeric else None
    for pair in combinations(texts, 2) if names else ():
        if _twins(*(names[i] for i in pair)):
            return pair
    first, second, *others = texts
    # Labels, such as parts of speech, may follow the score. They repeat more than the texts do.
    variety = [len(set(columns[i])) for i in texts]
    labels_follow = second == first + 1 and second + 1 in numeric
    if not others or (labels_follow and min(variety[:2]) >= max(variety[2:])):
        return first, second
    return None


def score_column(
    file: object, names: list[str], numeric: list[int], texts: tuple[int, int]
) -> int | None:
    candidates = [i for i in numeric if i not in texts]
    for pattern in _SCORE_NAMES if names else ():
        if len(named := [i for i in candidates if re.search(pattern, names[i], re.I)]) == 1:
            return named[0]
    # Numbers in front are an index, unless there are no others.
    candidates = [i for i in candidates if i > texts[1]] or candidates[::-1]
    if len(candidates) > 1:
        log.warning(
            "%s: column %d is taken for the score; name column %d 'score' in a header to use it",
            file,
            candidates[0] + 1,
            candidates[1] + 1,
        )
    return candidates[0] if candidates else None
