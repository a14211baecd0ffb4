from streetdiff.cli.fetch_options import area_command

command = area_command(
    "fetch_mapillary",
    "Download an area's repeat photographs from Mapillary. Needs MAPILLARY_TOKEN.",
)
