"""Discover the relations in a corpus and label them, asking an LLM only where it helps."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `status` does not load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
