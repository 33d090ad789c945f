"""What each data set and measure is, in a line, for a reader who has not met it."""

import re
from typing import NamedTuple


class Measure(NamedTuple):
    label: str
    good: str  # which way is good
    meaning: str


# The published sets that come in several languages, by the name of their mean: file and note.
LANGUAGES = {
    "english": {
        "rg65": ("EN-RG-65.txt", "Pairs of everyday nouns."),
        "ws353": ("EN-WS-353-ALL.txt", "Pairs of similar or related words."),
        "rw": ("EN-RW-STANFORD.txt", "Rare words."),
        "men": ("MEN_dataset_natural_form_full", "Common words, from the tags of pictures."),
        "mturk287": ("EN-MTurk-287.txt", "Words from the news."),
        "simlex": ("EN-SIMLEX-999.txt", "Words alike in meaning, not just related."),
        "simverb": ("EN-SimVerb-3500.txt", "Verbs."),
    },
    "german": {
        "gur65": ("wortpaare65.gold.pos.txt", "German nouns."),
        "gur350": ("wortpaare350.gold.pos.txt", "German nouns, verbs and adjectives."),
        "zg222": ("wortpaare222.gold.pos.txt", "German words from specialist texts."),
    },
    "spanish": {"rg65-es": ("rg65_spanish.txt", "Spanish nouns.")},
}

_DATA_SETS = {name: note for sets in LANGUAGES.values() for name, (_, note) in sets.items()} | {
    "ap": "Nouns of 21 kinds, concrete and abstract.",
    "esslli": "Concrete nouns, such as birds and tools.",
    "battig": "Everyday things of 10 kinds.",
    "capital-common-countries": "Well-known capitals: Rome, Italy.",
    "capital-world": "Capitals of the world: Accra, Ghana.",
    "currency": "Currencies: Japan, yen.",
    "city-in-state": "US cities: Chicago, Illinois.",
    "family": "Male and female: brother, sister.",
    "adjective-to-adverb": "Adverbs: calm, calmly.",
    "opposite": "Opposites: aware, unaware.",
    "comparative": "Comparatives: big, bigger.",
    "superlative": "Superlatives: big, biggest.",
    "present-participle": "Participles: fly, flying.",
    "nationality-adjective": "Nationalities: France, French.",
    "past-tense": "Past tenses: going, went.",
    "plural": "Plural nouns: bird, birds.",
    "plural-verbs": "Verb forms: eat, eats.",
    "semantic": "All the questions about meaning.",
    "syntactic": "All the questions about grammar.",
    "all": "Every question.",
    "MSRvid": "Descriptions of short videos.",
    "MSRpar": "Reworded sentences from the news.",
    "OnWN": "Definitions from OntoNotes and WordNet.",
    "FNWN": "Definitions from FrameNet and WordNet.",
    "SMTeuroparl": "Translations of parliamentary debates.",
    "SMTnews": "Translations of the news.",
    "headlines": "News headlines.",
    "deft-forum": "Forum posts.",
    "deft-news": "News summaries.",
    "images": "Descriptions of pictures.",
    "tweet-news": "Tweets beside headlines.",
    "answers-forums": "Answers from question forums.",
    "answers-students": "Students' answers beside model ones.",
    "belief": "Statements from discussion forums.",
    "ndcg@10": "100 if the first ten results are the best, in the best order.",
    "recall@100": "The share of the right documents in the first hundred results.",
    "overlap@10": "The share of the exact top ten that is still found.",
    "sick": "Simple descriptions of scenes.",
}

TOTALS = ("semantic", "syntactic", "all", "own files")  # of analogy's sections

MEASURES = {
    "mean_norm": Measure("norm of the mean", "lower", "The size of the part that all rows share."),
    "average_norm": Measure("average norm", "neither", "A typical vector's length, for scale."),
    "isotropy": Measure(
        "isotropy, min Z / max Z", "higher", "1 if the vectors point evenly in all directions."
    ),
    "isotropy_first_order": Measure(
        "its first-order approximation", "higher", "From the mean alone. 1 is best."
    ),
    "isotropy_second_order": Measure(
        "its second-order approximation", "higher", "From the mean and the variances. 1 is best."
    ),
    "z_spread": Measure(
        "spread of Z(c) / mean Z", "lower", "How much the crowding differs between directions."
    ),
    "isoscore": Measure(
        "IsoScore", "higher", "1 if all directions vary equally, 0 if only one does."
    ),
    "variance_ratios": Measure(
        "top 3 directions' variance", "lower", "The share that the three strongest hold."
    ),
}


def data_set(name: str) -> str:
    """Any name that is not a published set's is the user's own."""
    return _DATA_SETS.get(re.sub(r"^(20\d\d|gram\d)-", "", name), "Supplied for this report.")
