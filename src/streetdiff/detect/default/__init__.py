"""The default detector: image features, flow, head, comparability, regions and outlines."""
