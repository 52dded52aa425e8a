import shutil
from pathlib import Path

import pytest

from mien.batch import RayCluster
from tests.sample_images import HOPPER, PEOPLE_DIRECTORY, PHOTOS_DIRECTORY, SPEECH, parse_json_lines


@pytest.fixture(scope="module")
def ray_nodes():
    """A local Ray cluster of two nodes, and its worker node."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps Ray on loopback
        ray = pytest.importorskip("ray", reason="Ray is not installed")
        from ray.cluster_utils import Cluster

        node_options = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100_000_000}
        cluster = Cluster(initialize_head=True, head_node_args=node_options | {"include_dashboard": False})
        yield cluster, cluster.add_node(**node_options)
        ray.shutdown()
        cluster.shutdown()


def test_node_failure_neither_drops_nor_duplicates_images(command, ray_nodes, tmp_path, monkeypatch):
    cluster, worker_node = ray_nodes
    assert command("enroll", PEOPLE_DIRECTORY, "--ray", cluster.address).exit_code == 0
    result = command("cluster", PHOTOS_DIRECTORY, "--json", "-o", tmp_path / "groups", "--ray", cluster.address)
    named_faces = sorted((Path(face["path"]).stem, face["name"]) for face in parse_json_lines(result) if face["name"])
    assert named_faces == [(stem, "Barack Obama") for stem in ("speech", "speech-in-the-dark", "two-people")]

    input_directory = tmp_path / "input"
    input_directory.mkdir()
    expected_faces = []
    for index, (source_path, name) in enumerate([(HOPPER, None), (SPEECH, "Barack Obama")] * 40):
        path = shutil.copy(source_path, input_directory / f"{index:03}.jpg")
        expected_faces.append((str(path), name))
    original_wrap_remote = RayCluster.wrap_remote

    def wrap_with_node_failure(self, job):
        call_remote = original_wrap_remote(self, job)

        def kill_node_and_call(image):
            if image.path.stem == "030":
                cluster.remove_node(worker_node, allow_graceful=False)
            return call_remote(image)

        return kill_node_and_call

    monkeypatch.setattr(RayCluster, "wrap_remote", wrap_with_node_failure)
    faces = parse_json_lines(command("identify", input_directory, "--json", "--ray", cluster.address))
    assert [(face["path"], face["name"]) for face in faces] == expected_faces
    assert len(cluster.list_all_nodes()) == 1
