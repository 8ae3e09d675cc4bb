"""Names of the user's plug-ins, as a run stores them."""


def get_qualified_name(plugin: object) -> str:
    """Return "module:name" for a function or a class, or for the class of any other object."""
    named = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    return f"{named.__module__}:{getattr(named, '__qualname__', '')}"
