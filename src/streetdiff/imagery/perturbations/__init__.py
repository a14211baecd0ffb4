"""Sixteen ways in which a photograph can differ while its street does not.

`families` lists them with their levels, and `perturbed` applies one to a picture. The other
modules hold the physics. Masks of the sky, ground and plants are passed in as `scene.Regions`.
"""
