from streetdiff.cli.fetch_options import area_command

command = area_command(
    "fetch_panoramax", "Download an area's repeat photographs from Panoramax. Needs no key."
)
