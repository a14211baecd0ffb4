"""Vision-language models as measuring instruments: back ends, reply cache, prompts and answers.

`asking.open_vlm` opens a model over a store of replies. `perception`, `change`, `captions` and
`crops` hold the things that it can be asked.
"""
