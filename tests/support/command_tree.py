"""Every command that `firstsight` has, so that a new one is tested and documented with no list to extend."""

import typer.main

from firstsight.cli import COMMANDS, application


def commands(groups=False):
    """Each command by its words, such as "trends fit"."""
    found = {}
    for name in COMMANDS:
        command = typer.main.get_command(application(name)).commands[name]
        children = getattr(command, "commands", {})
        if groups or not children:
            found[name] = command
        found |= {f"{name} {child}": children[child] for child in children}
    return found


def parse(words):
    """Raise if the words after `firstsight` name no command, or give it wrong options. Nothing is run."""
    known = commands()
    size = 1 if words[0] in known else 2
    name = " ".join(words[:size])
    known[name].make_context(name, words[size:])
