"""The web page on which reviewers label pairs and edit relations."""
