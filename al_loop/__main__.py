"""The entry point of `python -m al_loop`."""

from al_loop.cli.main import main

main()
