"""Pretrained encoders, tokenization and the activation cache."""
