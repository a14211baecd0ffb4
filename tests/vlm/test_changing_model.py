"""What a pair's stored words depend on."""

from support.panels import observer, street
from support.pixel_detector import installed, with_object

import streetdiff


def test_another_model_names_the_objects_again_and_the_first_ones_replies_keep(serve, tmp_path):
    server = serve(
        lambda call: {"name": call.body["model"]} if call.keys == ["name"] else observer(call)
    )
    pair = street(1), with_object(street(1))
    with installed():
        results = [
            streetdiff.compare(*pair, out=tmp_path, vlm=server.settings(model))
            for model in ("kiosk", "shed", "kiosk")
        ]
    assert [result.objects[0].label for result in results] == ["kiosk", "shed", "kiosk"]
    assert results[2].summary["vlm_calls"] == 0
