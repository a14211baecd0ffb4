"""A real Ray cluster of two nodes, on loopback, which reports to no one."""

from unittest import mock

import pytest
from support import pixel_detector
from support.chat_server import ChatServer
from support.panels import WITH_SUPPORT, observer, results_in, write_panel
from support.probes import Locate

import streetdiff
from streetdiff.engine import cluster, running
from streetdiff.engine.stage import Done, Failed


@pytest.fixture(scope="module")
def two_nodes():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (cluster.QUIET_RAY | cluster.ON_LOOPBACK | WITH_SUPPORT).items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early"
        nodes = Cluster()
        with mock.patch(cluster.API_SERVER):
            for gpus in (0, 1):  # Ray takes a node's word for its GPUs.
                nodes.add_node(num_cpus=1, num_gpus=gpus, include_dashboard=False)
        hook = {"worker_process_setup_hook": "support.pixel_detector.install"}
        ray.init(nodes.address, runtime_env=hook, log_to_driver=False)
        assert {node["NodeManagerAddress"] for node in ray.nodes()} == {"127.0.0.1"}
        yield
        ray.shutdown()
        nodes.shutdown()


def on_ray(stage, items, path):
    with running.open_engine("ray") as open_store, open_store(path) as store:
        return list(running.run(stage, items, store))


def test_both_nodes_work_and_a_killed_worker_loses_nothing(two_nodes, tmp_path):
    store, items = tmp_path / "store.sqlite", [*range(40), 5]
    outcomes = on_ray(Locate(tmp_path / "killed", pause_s=0.1), items, store)
    done = [outcome for outcome in outcomes if isinstance(outcome, Done)]
    assert (tmp_path / "killed").exists()
    assert sorted(outcome.item for outcome in outcomes) == sorted(items)
    assert {o.item: o.cause for o in outcomes if isinstance(o, Failed)} == {
        7: "held back",
        13: "unlucky",
    }
    assert all(outcome.value.square == outcome.item**2 for outcome in done)
    assert len({outcome.value.node for outcome in done}) == 2
    loads = {(outcome.value.process, outcome.value.model) for outcome in done}
    assert len(loads) == len(dict(loads)) <= 4
    assert not any(outcome.fresh for outcome in on_ray(Locate(), [1, 2, 20], store))


def test_a_network_gets_a_gpu_and_a_workers_refusal_reaches_the_user(two_nodes, tmp_path):
    store = tmp_path / "store.sqlite"
    with pytest.raises(streetdiff.InputError, match="unusable"):
        on_ray(Locate(device="auto"), [1, 99], store)
    (kept,) = on_ray(Locate(), [1], store)
    assert (kept.fresh, kept.value.gpus) == (False, "[0]")


def test_a_study_on_ray_has_the_same_files_within_one_rate_limit(two_nodes, tmp_path):
    panel, per_minute = write_panel(tmp_path / "panel", 5, (2020, 2022, 2024)), 600
    with pixel_detector.installed() as here, ChatServer(observer) as server:
        vlm = server.settings(calls_per_minute=per_minute)
        spread = streetdiff.study(panel, out=tmp_path / "ray", vlm=vlm, engine="ray")
        scored_at = [call.at for call in server.calls[:12]]
        assert here.pairs == 0
        alone = streetdiff.study(panel, out=tmp_path / "local", vlm=server.settings())
    assert results_in(tmp_path / "ray") == results_in(tmp_path / "local")
    assert spread.summary == alone.summary
    assert scored_at[-1] - scored_at[0] > 6 * 60 / per_minute


def test_an_unknown_engine_is_refused(tmp_path):
    with pytest.raises(streetdiff.InputError, match="local or ray"):
        streetdiff.study(write_panel(tmp_path / "panel"), out=tmp_path / "out", engine="spark")
