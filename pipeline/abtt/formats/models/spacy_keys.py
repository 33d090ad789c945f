"""spaCy's key for a word: the 64-bit MurmurHash2 of its UTF-8, unless it is a reserved name."""

from collections import defaultdict

import numpy as np

_MULTIPLIER, _SHIFT, _SEED = np.uint64(0xC6A4A7935BD1E995), np.uint64(47), np.uint64(1)
# Runs of reserved names, by their first key. Some are plain words, and strings.json omits them.
_RESERVED_RUNS = {
    1: """IS_ALPHA IS_ASCII IS_DIGIT IS_LOWER IS_PUNCT IS_SPACE IS_TITLE IS_UPPER LIKE_URL LIKE_NUM
        LIKE_EMAIL IS_STOP IS_OOV_DEPRECATED IS_BRACKET IS_QUOTE IS_LEFT_PUNCT IS_RIGHT_PUNCT
        IS_CURRENCY""",
    64: """ID ORTH LOWER NORM SHAPE PREFIX SUFFIX LENGTH CLUSTER LEMMA POS TAG DEP ENT_IOB ENT_TYPE
        HEAD SENT_START SPACY PROB LANG ADJ ADP ADV AUX CONJ CCONJ DET INTJ NOUN NUM PART PRON PROPN
        PUNCT SCONJ SYM VERB X EOL SPACE""",
    380: """PERSON NORP FACILITY ORG GPE LOC PRODUCT EVENT WORK_OF_ART LANGUAGE LAW DATE TIME
        PERCENT MONEY QUANTITY ORDINAL CARDINAL acomp advcl advmod agent amod appos attr aux auxpass
        cc ccomp complm conj cop csubj csubjpass dep det dobj expl hmod hyph infmod intj iobj mark
        meta neg nmod nn npadvmod nsubj nsubjpass num number oprd obj obl parataxis partmod pcomp
        pobj poss possessive preconj prep prt punct quantmod relcl rcmod root xcomp acl ENT_KB_ID
        MORPH ENT_ID IDX _""",
}


def _hashes(words: list[bytes]) -> np.ndarray:
    """Of words that all have one length."""
    length = len(words[0])
    padded = b"".join(word + bytes(-length % 8) for word in words)
    blocks = np.frombuffer(padded, "<u8").reshape(len(words), -1).T
    state = _SEED ^ (np.full(len(words), length, np.uint64) * _MULTIPLIER)
    for block in blocks[: length // 8]:
        mixed = block * _MULTIPLIER
        state = (state ^ ((mixed ^ (mixed >> _SHIFT)) * _MULTIPLIER)) * _MULTIPLIER
    if length % 8:
        state = (state ^ blocks[-1]) * _MULTIPLIER
    state = (state ^ (state >> _SHIFT)) * _MULTIPLIER
    return state ^ (state >> _SHIFT)


def words_of_keys(keys: np.ndarray, strings: list[str]) -> tuple[list[bytes], int]:
    """Each key's word, and how many keys have none."""
    by_length = defaultdict(list)
    for text in filter(None, strings):
        word = text.encode(errors="surrogatepass")
        by_length[len(word)].append(word)
    known = {0: b""}
    for first, names in _RESERVED_RUNS.items():
        known.update(enumerate(names.encode().split(), first))
    for words in by_length.values():
        known.update(zip(_hashes(words).tolist(), words, strict=True))
    numbers = keys.tolist()
    unknown = sum(key not in known for key in numbers)
    return [known[key] if key in known else b"<key-%d>" % key for key in numbers], unknown
