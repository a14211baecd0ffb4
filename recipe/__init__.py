"""Rebuilds all that is fitted in the default detector: `python -m recipe --help`.

| File | Made by | From |
|---|---|---|
| `vectors.safetensors` | `vectors` | The descriptions of street things |
| `head.safetensors` | `head` | Changes staged in openly licensed photographs |
| `score.json` | `calibration` | Real pairs with labels, as the other two see them |

`manifest.csv` has a checksum for each set of photographs that they read.
"""
