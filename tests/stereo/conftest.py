from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator

from benchmarks import stereo_scenes as scenes
from mien.geometry.head import MEAN_LANDMARKS, SimilarityTransform, as_complex
from mien.stereo.shape import MEAN_FACE_PATH
from tests import sample_images


@pytest.fixture(scope="session")
def portraits(engine):
    """Return pixels and landmarks by surname."""
    paths = {"Obama": sample_images.OBAMA, "Collins": sample_images.COLLINS, "Hopper": sample_images.HOPPER}
    return {name: (sample_images.read_pixels(path), engine.find(path)[0].landmarks) for name, path in paths.items()}


@pytest.fixture(scope="session")
def heads(portraits):
    """Return the portraits as textured meshes with the shape of the mean face, by surname."""
    points = np.load(MEAN_FACE_PATH)["points"].astype(float)
    interpolate_depth = RBFInterpolator(points[:, :2], points[:, 2], kernel="linear")
    meshes = {}
    for name, (pixels, landmarks) in portraits.items():
        planar_mesh = scenes.build_print(pixels, landmarks, scale=0.6)
        xy = planar_mesh.vertices[:, :2]
        transform = SimilarityTransform.fit(as_complex(MEAN_LANDMARKS), as_complex(landmarks))
        texels = (transform.scale * as_complex(xy) + transform.centre).view(float).reshape(-1, 2)
        meshes[name] = replace(planar_mesh, vertices=np.column_stack([xy, interpolate_depth(xy)]), texels=texels)
    return meshes


@pytest.fixture(scope="session")
def render_scene():
    return lambda rig, *scene: scenes.render_views(rig, scene, np.random.default_rng(0))


@pytest.fixture(scope="session")
def solid_views(heads, render_scene):
    """Return both views of a solid head 70 cm from `DOOR_RIG`."""
    return render_scene(scenes.DOOR_RIG, scenes.position_mesh(heads["Obama"], (0, -20, 700), 10, 5))


@pytest.fixture(scope="session")
def print_views(portraits, render_scene):
    return render_scene(
        scenes.DOOR_RIG, scenes.position_mesh(scenes.build_print(*portraits["Obama"]), (0, -20, 700), 10, 5)
    )
