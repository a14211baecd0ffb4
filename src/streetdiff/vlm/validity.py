"""What each instrument is known to measure, for every report that uses it."""

from dataclasses import dataclass

from streetdiff.vlm.client import Vlm
from streetdiff.vlm.instrument import built_in
from streetdiff.vlm.settings import EMBEDDED_MODEL


@dataclass(frozen=True)
class _Evidence:
    text: str
    agrees: frozenset[str] = frozenset()
    fails: frozenset[str] = frozenset()


# The figures are those of docs/benchmarks.md, from benchmarks/vlm_validity.py.
_EVIDENCE = {
    f"local:{EMBEDDED_MODEL}": _Evidence(
        "The scores come from a small embedded model. On 75 held-out photographs of Rio, its safe "
        "score followed two sets of human safety ratings (Spearman 0.41 and 0.63, where the two "
        "sets agree at 0.35), and its greenery followed the share of green pixels (0.58). No other "
        "dimension has been checked, and most move together, so read them as one impression of "
        "upkeep and wealth. The scores rank streets; their level is not calibrated to people's.",
        agrees=frozenset({"safe"}),
    ),
    "local:HuggingFaceTB/SmolVLM-256M-Instruct": _Evidence(
        "SmolVLM-256M's safe score does not follow people's: on 75 photographs of Rio, Spearman "
        "was −0.01 and 0.20 against two sets of safety ratings. Its other dimensions have not "
        "been checked against people. Do not draw conclusions about perception from it.",
        fails=frozenset({"safe"}),
    ),
}


@dataclass(frozen=True)
class Validity:
    """Every dimension of the instrument is in exactly one of the three sets."""

    note: str
    """A caution for a report."""
    measured: str | None
    """The note, if it rests on a measurement."""
    validated: frozenset[str]
    failing: frozenset[str]
    """Known not to follow human ratings. Never a headline finding."""
    unvalidated: frozenset[str]


def validity_of(vlm: Vlm) -> Validity:
    """Evidence carries over to a dimension only while its questions are those that were tested."""
    instrument, tested = vlm.instrument, built_in()
    names = frozenset(instrument.dimensions)
    same_preface = instrument.blocks.artefacts_local == tested.blocks.artefacts_local
    as_tested = {
        name
        for name in names & tested.dimensions.keys()
        if same_preface
        and instrument.dimensions[name].local_questions == tested.dimensions[name].local_questions
    }
    evidence = _EVIDENCE.get(vlm.name, _Evidence(""))
    validated, failing = evidence.agrees & as_tested, evidence.fails & as_tested
    measured = evidence.text if validated or failing else None
    note = measured or (
        f"streetdiff has not checked the scores of {vlm.name}, with these prompts, against human "
        "ratings. `streetdiff audit validity` does so for a table of yours."
    )
    return Validity(note, measured, validated, failing, names - validated - failing)
