"""Pairs, captions, crops and instrument files, against a scripted server."""

import pytest
from support.cards import grey
from support.chat_server import Raw, colour_name

from streetdiff.errors import InputError, ItemError
from streetdiff.vlm.change import (
    CHANGE_PROMPTS,
    Captions,
    ask_change,
    caption_pair,
    caption_pairs,
    name_object,
    shows,
)
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.instrument import BUILT_IN, built_in, load_instrument
from streetdiff.vlm.perception import score
from streetdiff.vlm.settings import VlmSettings

PAIR = (grey(10), grey(200))


def brighter_is_built(call):
    built = bool(call.images[1].mean() > call.images[0].mean())
    return {"evidence": "a wall", "changed": built, "kinds": ["boundary"] * built}


def test_the_verdict_is_about_the_pair_in_order(serve, store):
    vlm = Vlm(serve(brighter_is_built).settings(concurrency=1), store)
    forward, backward = (outcome.value for outcome in ask_change(vlm, [PAIR, PAIR[::-1]]))
    assert (forward.changed, forward.kinds) == (True, ("boundary",))
    assert (backward.changed, backward.kinds) == (False, ())


def test_the_three_prompts_add_one_block_each_and_share_one_probe(serve, store):
    server, blocks = serve(brighter_is_built), built_in().blocks
    for prompt in CHANGE_PROMPTS:
        list(ask_change(Vlm(server.settings(), store), [PAIR], prompt=prompt))
    held = [
        (blocks.artefacts in call.prompt, blocks.threshold in call.prompt) for call in server.calls
    ]
    assert held[2:] == [(False, False), (True, False), (True, True)]


@pytest.mark.parametrize(
    "faulty",
    [
        lambda call: dict.fromkeys(
            call.keys, colour_name(call.images[0] // 2 + call.images[1] // 2)
        ),
        lambda call: dict.fromkeys(call.keys, colour_name(call.images[1])),
        lambda call: dict(zip(call.keys, map(colour_name, call.images[::-1]), strict=True)),
        lambda call: {"first": "blue", "second": "yellow"},
        lambda call: Raw({"error": {"message": "At most 1 image may be provided"}}, 400),
    ],
    ids=["merges", "drops the first", "swaps", "guesses", "takes one"],
)
def test_a_model_that_cannot_tell_two_images_apart_is_refused(serve, store, faulty):
    server = serve(faulty, probe=False)
    with pytest.raises(InputError, match="failed to tell two images apart"):
        ask_change(Vlm(server.settings(), store), [PAIR])
    assert all(call.keys == ["first", "second"] for call in server.calls)


def test_a_local_model_is_refused_pairs_and_orders(store):
    vlm = Vlm(VlmSettings(dry_run=True), store)
    assert not vlm.compares_images
    with pytest.raises(InputError, match="one image at a time"):
        ask_change(vlm, [PAIR])
    with pytest.raises(InputError, match="no order"):
        list(score(vlm, [grey(0)], order=list(vlm.instrument.dimensions)))


def captioner(call):
    if "plants that stand in both" in call.prompt:
        return {"before": ["Green tree"], "after": ["bare tree.", "bare  tree"]}
    return {"before": ["None"], "after": ["Red awning"]}


def test_captions_and_what_a_dry_run_says_they_cost(serve, store):
    server = serve(captioner)
    dry = Vlm(server.settings(dry_run=True), store)
    assert not list(caption_pairs(dry, [PAIR]))
    captions = caption_pair(Vlm(server.settings(), store), *PAIR)
    assert captions == Captions((), ("red awning",), ("green tree",), ("bare tree",))
    assert dry.estimate.calls == len(server.calls) == 4


def test_a_failed_caption_is_not_an_empty_one(serve, store):
    server = serve(lambda call: "" if "plants" in call.prompt else captioner(call))
    with pytest.raises(ItemError, match="empty"):
        caption_pair(Vlm(server.settings(), store), *PAIR)


def test_crops_are_named_and_checked_against_words(serve, store):
    server = serve(
        lambda call: {"name": "A Bus shelter."} if "name" in call.keys else {"p1": 90, "p2": 5}
    )
    vlm = Vlm(server.settings(), store)
    assert name_object(vlm, grey(0)) == "bus shelter"
    assert shows(vlm, grey(0), ["a shelter", 'a "{tree}"']) == [0.9, 0.05]
    with pytest.raises(ItemError, match="leaves out a phrase"):
        shows(vlm, grey(0), ["a", "b", "c"])


SHADE = """
[dimensions.safe]
[dimensions.shade]
question = "How shaded is the café terrace?"
at_0 = "full sun"
at_5 = "dappled"
at_10 = "deep shade"
"""


def test_a_users_own_dimensions_saved_by_notepad(serve, store, tmp_path):
    (path := tmp_path / "shade.toml").write_text(SHADE, encoding="utf-8-sig", newline="\r\n")
    server = serve()
    (outcome,) = score(Vlm(server.settings(instrument=path), store), [grey(255)])
    assert outcome.value.scores == {"safe": 10, "shade": 10}
    assert "café terrace? 0 = full sun; 5 = dappled; 10 = deep shade" in server.calls[0].prompt


def test_a_model_without_json_gets_one_scale_a_call(serve, store, tmp_path):
    (path := tmp_path / "bare.toml").write_text(f"generation.json_scores = false{SHADE}", "utf-8")
    server = serve(lambda call: "3/10" if "shade:" in call.prompt else "Eleven")
    vlm = Vlm(server.settings(instrument=path), store)
    assert "safe is not a score" in next(score(vlm, [grey(0)])).cause
    server.script = lambda call: " 8."
    assert next(score(vlm, [grey(0)])).value.scores == {"safe": 8, "shade": 3}
    assert len(server.calls) == 3


def test_an_unedited_copy_is_the_built_in_instrument(tmp_path):
    (path := tmp_path / "copy.toml").write_text(BUILT_IN.read_text(), newline="\r\n")
    assert load_instrument(path) == built_in()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SHADE.replace("at_5", "# at_5"), r"dimensions\.shade\.at_5 is missing"),
        (SHADE.replace("shade]", "date]"), "cannot be called 'date'"),
        ("[prompt]\nperception = 'x'", "prompt is not a known setting"),
        ("generation.temperature = 'hot'", r"generation\.temperature is unusable"),
        ("[dimensions]", "dimensions is unusable"),
        ("format = 2", "This release reads 1"),
        ("", "sets nothing"),
        ("name = ", "not valid TOML"),
    ],
)
def test_an_unusable_instrument_file_names_the_fault(tmp_path, text, message):
    (path := tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=rf"mine\.toml.*{message}"):
        load_instrument(path)


@pytest.mark.parametrize(
    ("said", "name"),
    [
        ("None.", None),
        ("I cannot tell", None),
        ("There is no object", None),
        ("Sorry, this image is too blurred for me to name what it shows", None),
        ("No entry sign", "no entry sign"),
    ],
)
def test_a_reply_that_declines_is_no_name_and_is_not_bought_again(serve, store, said, name):
    server = serve(lambda call: {"name": said})
    assert [name_object(Vlm(server.settings(), store), grey(0)) for _ in range(2)] == [name, name]
    assert len(server.calls) == 1


def test_an_edited_instrument_is_replaced_only_when_asked(cli, tmp_path):
    (path := tmp_path / "mine.toml").write_text("name = 'mine'")
    refused = cli("instrument", "--out", path)
    assert (refused.status, "--overwrite" in refused.err) == (2, True)
    assert path.read_text() == "name = 'mine'"
    assert cli("instrument", "--out", path, "--overwrite").status == 0
    assert load_instrument(path) == built_in()
