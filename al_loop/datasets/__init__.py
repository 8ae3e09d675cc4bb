"""The demo corpus and FewRel."""
