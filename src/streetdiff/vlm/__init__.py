"""Vision-language models as measuring instruments: back ends, reply cache, prompts and answers.

`client.open_vlm` opens a model over a store of replies. `perception`, `change` and `judging` hold
the things that it can be asked.
"""
