"""One photograph: loading, metadata, cameras, virtual views, statistics and perturbations."""
