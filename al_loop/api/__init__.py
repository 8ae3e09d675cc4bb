"""The public calls that connect the other packages."""
