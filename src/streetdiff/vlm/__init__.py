"""Vision-language models as measuring instruments."""
