"""Whether a table's keys are words, or the ids and texts of documents."""

import re
from collections.abc import Iterable
from itertools import islice

SAMPLE_KEYS = 4096  # past the numbers and spare tokens that a vocabulary may start with
_WORD = re.compile(
    rb" ?[^\d\s/]{1,40}(\d+[^\d\s/]+)?"  # an id ends in a number, or has several
    rb"|\[[\w-]+\]|<[\w|-]+>"  # a tokenizer's own, such as [unused7]
    rb"|(w|word|tok|token|term)[_-]?\d+",
    re.IGNORECASE,
)
_FILE_OR_NOISE = re.compile(rb"\.(?i:jpe?g|png|pdf|txt|md|html?|wav)\Z|[a-z].*[A-Z].*[A-Z]")
_PLAIN_ID = re.compile(rb"[a-f-]*\d[\da-f-]*")  # a number, a UUID or a hash
_SHARE_OF_WORDS = 0.2  # real vocabularies also have numbers and phrases


def are_plain_ids(keys: Iterable[bytes]) -> bool:
    """Even in a format that is made for words."""
    return all(map(_PLAIN_ID.fullmatch, keys))


def are_words(keys: Iterable[bytes]) -> bool:
    """Judged by the first of them."""
    sample = list(islice(keys, SAMPLE_KEYS))
    words = {key for key in sample if _WORD.fullmatch(key) and not _FILE_OR_NOISE.search(key)}
    return len(words) > _SHARE_OF_WORDS * len(sample)
