import pytest

PAPER = ("--sd-change", 0.9912, "--sd-control", 0.84435, "--controls", 2367)


@pytest.mark.parametrize(
    ("effect", "needed", "at_floor"),
    [(0.3, 88, False), (-0.3, 88, False), (0.1, 1010, True), (0.06, 6240, True)],
)
def test_the_papers_sample_sizes(cli, effect, needed, at_floor):
    answer = cli("plan", "--effect", effect, *PAPER, "--json").json
    assert answer["transitions"] == needed
    assert any("drift floor" in warning for warning in answer["warnings"]) == at_floor


def test_the_smallest_effect_is_the_inverse(cli):
    answer = cli("plan", "--transitions", 1010, *PAPER, "--json").json
    assert answer["smallest_effect"] == pytest.approx(0.1, abs=1e-4)


def test_too_few_controls_make_an_effect_unreachable(cli):
    assert "unreachable" in cli("plan", "--effect", 0.04, *PAPER).out
    assert cli("plan", "--effect", 0.04, *PAPER, "--json").json["transitions"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--effect", 0, *PAPER), "--effect must be"),
        (("--effect", "nan", *PAPER), "--effect must be"),
        (("--effect", 0.3), "--sd-change, --sd-control, --controls"),
        (PAPER, "Give --effect"),
        (("--effect", 0.3, "--from", "nowhere"), "holds no analysis"),
    ],
)
def test_unusable_options_are_named(cli, arguments, message):
    ran = cli("plan", *arguments)
    assert ran.status == 2
    assert message in ran.err
