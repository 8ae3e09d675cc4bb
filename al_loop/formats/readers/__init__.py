"""The built-in readers. They only parse; `al_loop.formats.validation` validates their pairs."""
