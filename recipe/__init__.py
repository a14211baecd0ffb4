"""Rebuilds the default detector's head from openly licensed photographs, with no change labels.

    python -m recipe PHOTOGRAPHS --out head.safetensors

Photographs get surface maps and give up cut-outs (streets), are staged into pairs whose truth is
known (edits, viewpoints, conditions, pairs), and the head is fitted to those pairs (fit).
"""
