"""A regular package, since a stray `tests` that a library installs would hide a namespace one."""
