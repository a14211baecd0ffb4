"""Where the camera points, how wide it sees, and how many pixels it has.

No pixel is invented: whatever the source does not show is cropped away, and nothing is enlarged.
"""

import math
from dataclasses import replace

import cv2
import numpy as np

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.perturbations.scene import Scene
from streetdiff.imagery.pixels import Rgb, resize
from streetdiff.imagery.rendering import render, share_outside


def yaw(scene: Scene, degrees: float) -> Rgb:
    """The camera turned to the right: K R K⁻¹ for a pinhole, and otherwise on the sphere."""
    camera = scene.camera
    if camera.projection == "perspective":
        camera = replace(camera, k1=0.0, k2=0.0)
    turned = replace(camera, heading_deg=degrees)
    width, height = camera.size
    if camera.projection == "perspective":
        focal = camera.pixels_per_radian
        lens = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        homography = lens @ turned.rotation.inv().as_matrix() @ np.linalg.inv(lens)
        whole = cv2.warpPerspective(
            scene.pixels, homography, camera.size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
        )
    else:
        whole = render(scene.pixels, camera, turned)
    if not camera.wraps:
        edge = camera.rays(np.array([width - 1.0]), np.linspace(0, height - 1, 9))
        columns, rows, _ = turned.project(edge)
        margin = max(0, min(math.ceil(round(rows[0], 3)), (height - 1) // 2))
        whole = whole[margin : height - margin, : max(1, math.floor(columns.min()))]
    return np.ascontiguousarray(whole, np.uint8)


def field_of_view(scene: Scene, hfov_deg: float) -> Rgb:
    """The middle of the photograph, as a longer lens would frame it."""
    camera = scene.camera
    if camera.is_panorama:
        return render(scene.pixels, camera, view_ahead(camera, hfov_deg))
    half = math.radians(hfov_deg) / 2
    column = camera.project(np.array([[-math.sin(half)], [0], [math.cos(half)]]))[0]
    width, height = camera.size
    left = min(max(0, round(float(column[0]) + 0.5)), (width - 1) // 2)
    top = min(round(left * height / width), (height - 1) // 2)
    return np.ascontiguousarray(scene.pixels[top : height - top, left : width - left])


def resolution(scene: Scene, megapixels: float) -> Rgb:
    width, height = scene.camera.size
    scale = min(1.0, math.sqrt(megapixels * 1e6 / (width * height)))
    return resize(scene.pixels, (max(1, round(width * scale)), max(1, round(height * scale))))


def view_ahead(panorama: Camera, hfov_deg: float) -> Camera:
    """A level 4:3 pinhole that faces a panorama's centre, and is as fine as it."""
    width = max(4, round(2 * panorama.pixels_per_radian * math.tan(math.radians(hfov_deg) / 2)))
    return Camera.pinhole((width, width * 3 // 4), hfov_deg, panorama.heading_deg or 0.0)


def why_no_yaw(camera: Camera, degrees: float) -> str | None:
    if camera.hfov_deg < 2 * degrees:
        return f"the source spans {camera.hfov_deg:.0f}°, so less than half would stay in view"
    return None


def why_no_field(camera: Camera, hfov_deg: float) -> str | None:
    if hfov_deg >= round(camera.hfov_deg, 3):
        return f"the source spans only {camera.hfov_deg:.0f}°"
    if camera.is_panorama and share_outside(camera, view_ahead(camera, hfov_deg)):
        return "the panorama is cropped to less than that view"
    return None


def why_no_resolution(camera: Camera, megapixels: float) -> str | None:
    has = math.prod(camera.size) / 1e6
    return f"the source has only {has:.3g} megapixels" if megapixels > has else None
