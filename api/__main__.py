"""The `firstsight` program, which is also `python -m firstsight`."""

import sys

from firstsight.process import command_name, own_process


def program() -> None:
    serving = command_name(sys.argv[1:]) == "serve"
    if not serving and not any(word.startswith("--scheduler") for word in sys.argv):
        # Dask and xarray import it only to look for a client, which takes a tenth of a small step.
        sys.modules.setdefault("distributed", None)  # type: ignore[arg-type]
    # The seconds of grace are judgements. `serve` needs more: it has runs to cancel and schedules to pause,
    # which Prefect's runner does on SIGTERM.
    with own_process(grace_seconds=45 if serving else 5, as_sigterm=serving):
        from firstsight.cli import main

        main()


if __name__ == "__main__":
    program()
