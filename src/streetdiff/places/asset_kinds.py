"""Which kind of street thing a register's own words mean."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from streetdiff.detect.kinds import LASTING_KINDS
from streetdiff.errors import InputError
from streetdiff.wording import listed

_WORDS = {
    "traffic sign": "sign, signage, signpost, sign post, sign pole, nameplate, name plate, "
    "speed limit, stop, give way, yield, no entry, *schild, *schilder, *zeichen, *bord, *borden, "
    "panneau, panneaux, senal, senales, segnale, cartello, placa, *skilt, *skylt",
    "traffic light": "traffic signal, signal, signal head, stoplight, *ampel, *ampeln, "
    "lichtsignalanlage, verkeerslicht, feu, feux, semaforo",
    "pole": "post, column, mast, lamp, lamppost, light, lighting, streetlight, streetlamp, "
    "lantern, luminaire, *laterne, *leuchte, lichtmast, lantaarnpaal, lampadaire, candelabre, "
    "poteau, farola, poste, lampione",
    "bollard": "poller, paaltje, potelet, bolardo, dissuasore",
    "bin": "dustbin, litterbin, wastebin, wastebasket, basket, trash, trashcan, trash can, "
    "garbage can, litter, waste, receptacle, *eimer, *tonne, papierkorb, abfallbehalter, afvalbak, "
    "prullenbak, vuilnisbak, poubelle, corbeille, papelera, cestino, lixeira",
    "bench": "seat, seating, sitzbank, parkbank, zitbank, bankje, banc, banco, panchina",
    "bus stop": "shelter, bus shelter, bus stop sign, tram stop, *haltestelle, bushalte, abri, "
    "abribus, marquesina, pensilina",
    "kiosk": "booth, stall, newsstand, news stand, phone box, telephone box, kiosque, quiosco",
    "container": "skip, dumpster, bottle bank, *container, conteneur, contenedor",
    "post box": "postbox, mailbox, mail box, letterbox, letter box, pillar box, briefkasten, "
    "brievenbus, buzon",
    "utility box": "cabinet, feeder pillar, junction box, parking meter, ticket machine, "
    "pay station, *schrank, verteilerkasten, armoire, horodateur, armario",
    "fire hydrant": "hydrant, brandkraan, hidrante, idrante",
    "planter": "flower box, flower pot, pflanzkubel, bloembak, jardiniere",
    "bicycle rack": "rack, cycle stand, bike stand, bicycle stand, cycle hoop, cycle parking, "
    "bike parking, bicycle parking, fahrradstander, fietsenrek, arceau, aparcabicis",
    "crossing": "crosswalk, zebra, zebrastreifen, zebrapad",
    "cycle lane": "bike lane, bicycle lane, cycleway, cycle track, radweg, fietspad",
    "road marking": "marking, stop line, give way line, *markierung, marquage",
    "tree": "*baum, *baume, boom, bomen, arbre, arbol, albero",
    "fence": "gate, railing, guardrail, guard rail, zaun, hek",
    "poster": "billboard, advert, advertising, notice board, plakat",
    "barrier": "absperrung",
    "traffic cone": "cone",
    "scaffolding": "scaffold",
    "shop front": "shopfront, storefront",
    "door or window": "door, window",
}
"""Beside each kind's own name. A star stands for the start of a compound."""

_ALIKE = (
    {"traffic sign", "pole", "traffic light", "bus stop"},
    {"traffic sign", "shop sign", "poster", "banner"},
    {"bin", "container", "utility box", "post box", "planter", "bollard", "rubbish"},
    {"bollard", "pole", "fire hydrant", "traffic cone"},
    {"kiosk", "bus stop", "poster", "utility box", "container"},
    {"fence", "barrier", "hoarding", "wall", "bicycle rack"},
    {"crossing", "cycle lane", "road marking"},
    {"scaffolding", "construction site", "hoarding"},
)
"""Kinds of which the model may take one for another."""

_PATTERNS = [
    (kind, re.compile(rf"\b{word.replace('*', '[a-z]*')}(?:e?s)?\b"))
    for kind in LASTING_KINDS
    for word in (kind, *filter(None, _WORDS.get(kind, "").split(", ")))
]
_QUALIFIER = re.compile(r"[(,;:]| - | (?:on|with|for|at|near) ")
_UNSEEN = re.compile(r"\b(?:covers?|gully|gullies|drains?|grates?|pits?|valves?|ducts?|cables?)$")


def alike(kind: str) -> set[str]:
    """It, and the kinds that it may be taken for."""
    return {kind}.union(*(group for group in _ALIKE if kind in group))


def kind_of(words: str) -> str | None:
    """The last known word decides, as in "bus stop bench". What qualifies it counts second."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", words)
    plain = unicodedata.normalize("NFKD", spaced).encode("ascii", "ignore").decode().lower()
    for part in _QUALIFIER.split(plain):
        text = " ".join(re.findall("[a-z]+", part))
        if _UNSEEN.search(text):
            return None
        found = [
            (match.end(), len(match[0]), kind)
            for kind, pattern in _PATTERNS
            for match in pattern.finditer(text)
        ]
        if found:
            return max(found)[2]
    return None


def stated_kinds(given: Iterable[str]) -> Mapping[str, str]:
    """From texts such as `R1-1=traffic sign`, by the words in lower case."""
    kinds = {}
    for text in given:
        words, _, meant = text.rpartition("=")
        if not (words.strip() and (kind := kind_of(meant))):
            raise InputError(
                f"--inventory-word {text}: write WORDS=KIND, where KIND is one of "
                f"{listed(LASTING_KINDS, limit=len(LASTING_KINDS))}."
            )
        kinds[words.strip().casefold()] = kind
    return kinds
