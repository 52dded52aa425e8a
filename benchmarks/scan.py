"""The error of `mien stereo scan` against a rendered head's mesh, and its results on the Twente pairs.

python -m benchmarks.scan
"""

from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree
from trimesh.triangles import closest_point

import mien
from benchmarks.data import DATA_DIRECTORY
from benchmarks.stereo_scenes import DOOR_RIG, PAPER_RIG, build_rig, load_scanned_head, position_mesh, render_views
from mien.arrays import FloatArray
from mien.classic.aam.shape3d import Similarity3d
from mien.geometry.render import Mesh
from mien.stereo import Board, Rig, calibrate
from mien.stereo.merging import merge_scans
from mien.stereo.scan import scan_face

STUDIO_RIG = build_rig(115, 6, (1024, 1024), 1400)
_RIGS = {"1024x1024, base 115": STUDIO_RIG, "640x480, base 120": DOOR_RIG, "320x240, base 200": PAPER_RIG}
_CAMERAS = ("left", "middle", "right")
_CANDIDATE_TRIANGLE_COUNT = 12


def compute_surface_distances(points: FloatArray, mesh: Mesh) -> FloatArray:
    """Return the distance from each of `points` to the surface of `mesh`."""
    corners = mesh.vertices[mesh.triangles]
    candidates = KDTree(corners.mean(axis=1)).query(points, _CANDIDATE_TRIANGLE_COUNT)[1]
    repeated = np.repeat(points, _CANDIDATE_TRIANGLE_COUNT, axis=0)
    distances = np.linalg.norm(closest_point(corners[candidates.ravel()], repeated) - repeated, axis=1)
    return np.nanmin(distances.reshape(candidates.shape), axis=1)


def compute_area(mesh: Mesh) -> float:
    """Return the area of `mesh` in cm²."""
    first, second, third = mesh.vertices[mesh.triangles].swapaxes(0, 1)
    return float(np.linalg.norm(np.cross(second - first, third - first), axis=1).sum() / 200)


def measure_scan_errors(engine: mien.Engine, rig: Rig, head: Mesh, yaw: float) -> tuple[FloatArray, Mesh]:
    """Scan `head` at `yaw` through `rig`. Return the vertex errors in mm, without alignment, and the scan."""
    ground_truth = position_mesh(head, (0, -20, 500), yaw)
    scan = scan_face(engine, rig, *render_views(rig, [ground_truth], np.random.default_rng(0))).mesh
    return compute_surface_distances((scan.vertices[::5] - rig.right_centre / 2) @ rig.axes.T, ground_truth), scan


def measure_merge_errors(engine: mien.Engine, rig: Rig, head: Mesh) -> tuple[FloatArray, Mesh]:
    """Merge scans of `head` at yaws 0° and ±30°. Return the vertex errors in mm, after alignment, and the mesh."""
    merged = merge_scans(engine, {f"{yaw}°": measure_scan_errors(engine, rig, head, yaw)[1] for yaw in (0, -30, 30)})
    points = merged.vertices[::11]
    tree = KDTree(head.vertices)
    for _ in range(60):
        fit = Similarity3d.fit(points, nearest := head.vertices[tree.query(points)[1]])
        points = (points - points.mean(axis=0)) @ fit.rotation.T + nearest.mean(axis=0)
    return compute_surface_distances(points, head), merged


def calibrate_twente_rig(left_camera: str, right_camera: str) -> Rig:
    boards = (sorted((DATA_DIRECTORY / "twente/board" / camera).iterdir()) for camera in (left_camera, right_camera))
    return calibrate(list(zip(*boards, strict=True)), Board(9, 6, 10)).rig


def main() -> None:
    engine = mien.Engine()
    head = load_scanned_head(engine)
    print("| rig | yaw | RMS, mm | 95% within, mm | area, cm² |\n| --- | --- | --- | --- | --- |")
    for name, rig in _RIGS.items():
        for yaw in (0, 20, None):
            errors, scan = (
                measure_merge_errors(engine, rig, head) if yaw is None else measure_scan_errors(engine, rig, head, yaw)
            )
            rms = np.sqrt(np.mean(errors**2))
            percentile_95 = np.percentile(errors, 95)
            label = "merged" if yaw is None else yaw
            print(f"| {name} | {label} | {rms:.2f} | {percentile_95:.2f} | {compute_area(scan):.0f} |")
    print("\n| Twente cameras | pair | agreement | area, cm² |\n| --- | --- | --- | --- |")
    for cameras in pairwise(_CAMERAS):
        rig = calibrate_twente_rig(*cameras)
        for left, right in zip(
            *(sorted((DATA_DIRECTORY / "twente/subject1" / camera).iterdir()) for camera in cameras), strict=False
        ):
            try:
                result = scan_face(engine, rig, left, right)
                print(
                    f"| {'-'.join(cameras)} | {left.stem} | {result.agreement:.2f} | {compute_area(result.mesh):.0f} |"
                )
            except mien.MienError as error:
                print(f"| {'-'.join(cameras)} | {left.stem} | refused: {error} | |")


if __name__ == "__main__":
    main()
