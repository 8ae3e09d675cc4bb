"""Readers, validation and writers for files of pairs and relations."""
