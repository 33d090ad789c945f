"""The table of sizes in words, for the terminal and the report."""

from abtt.errors import human_size
from abtt.evaluation.wording import ORDERED, Entry, interval, listed, setting_name


def can_shrink(result: Entry) -> bool:
    return "sizes" in result and result["smallest"] != result["sizes"][0]


def rows(result: Entry) -> list[tuple[str, ...]]:
    """The table of sizes, with its heading. Overlap starts from 100, so its interval is its own."""
    is_overlap = result["smallest"]["task"] == "overlap"
    last = "95% interval" if is_overlap else "change, 95%"
    sizes = {"bytes": "bytes"}
    if result["rescore"]:
        sizes = {"searched": "bytes", "stored": "stored_bytes"}
    table: list[tuple[str, ...]] = [("", *sizes, "table", "alone", "rescored", last)]
    for entry in (*result["sizes"], *result.get("own_ways", ())):
        name = entry.get("name") or setting_name(entry).replace("--dtype ", "")
        ends = (f"{entry['before'] + entry[end]:.1f}" for end in ("low", "high"))
        table.append(
            (
                name + " (sampled)" * bool(entry["sampled_rows"]),
                *(f"{entry[key]:,}" for key in sizes.values()),
                human_size(entry["table_bytes"]),
                *(f"{entry[key]:.1f}" for key in ("without_rescoring", "with_rescoring")),
                " to ".join(ends) if is_overlap else interval(entry, 1),
            )
        )
    return table


def legend(result: Entry) -> str:
    entry, used = result["smallest"], "rescored" if result["rescore"] else "alone"
    measure = "nDCG@10" if entry["task"] == "retrieval" else "the overlap with the exact top ten"
    hint = "; if your database will rescore, add --rescore 40"
    if result["rescore"]:
        hint = ", so 'stored' and 'table' count those vectors"
    ordered = {each["settings"]["dtype"] for each in result["sizes"] if each["shortlist"]}
    of_bits = f"For our {listed(sorted(ordered))} it is {ORDERED}. " if ordered else ""
    own_rows = sampled = ""
    if result["rows_as_queries"]:
        own_rows = (
            " The queries are rows of the table, which flatters a size, the more so the fewer rows "
            "there are. For real ones, give --queries."
        )
    if count := max(each["sampled_rows"] or 0 for each in result["sizes"]):
        sampled = (
            f" A size marked 'sampled' was scored only on a sample of {count:,} rows, which "
            "usually flatters it. The others were scored on every row."
        )
    return (
        f"The score is {measure}, on the {entry['covered'] // 2:,} queries that took no part in "
        "choosing. 'Alone' is a search of the small rows, and for bits a Hamming search. "
        f"{of_bits}"
        f"'Rescored' ranks the first {result['rescored_depth']:,} hits, which for bits are the "
        "Hamming search's, by the original vectors. Those must then be kept too. The interval and "
        f"the advice go by '{used}'{hint}.{sampled}{own_rows}"
    )


def verdict(result: Entry) -> str:
    times = result["sizes"][0]["bytes"] / result["smallest"]["bytes"]
    if times == 1:
        return "Smaller rows lose quality"
    if result["rescore"]:
        return f"The index can be {times:.0f} times smaller, if the floats are kept for rescoring"
    return f"Rows can be {times:.0f} times smaller"


def outcome(result: Entry, entry: Entry) -> str:
    share = entry["bytes"] / result["sizes"][0]["bytes"]
    scores = f"scores {entry['after']:.1f} against {entry['before']:.1f}"
    size = f"{entry['bytes']:,} byte" + "s" * (entry["bytes"] > 1)
    width = entry["settings"].get("dim", result["dimensions"])
    said = f"That is {size} a row, or {share:.1%} of float32, in {width:,} dimensions. It {scores}."
    if entry["stored_bytes"] == entry["bytes"]:
        return said
    stored = f"With the floats kept for rescoring, a row grows to {entry['stored_bytes']:,} bytes."
    return f"{said.replace('a row', 'a row in the index')} {stored}"


def own_ways_verdict(result: Entry) -> list[str]:
    """Whether the store could do as well without a transform."""
    if not (own_ways := result.get("own_ways")):
        return []
    if names := [entry["name"] for entry in own_ways if entry["is_as_good"]]:
        return [f"{result['for']}'s own {names[0]} is as good, and needs nothing from abtt."]
    return [f"{result['for']}'s own ways, last in the table, are larger or score less."]
