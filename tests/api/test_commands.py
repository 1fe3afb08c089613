"""What every command owes its user: help, an example, the usual options, and progress."""

import os
import pty
import shlex
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from importlib.metadata import version

import pytest

from firstsight import InputError
from firstsight.pipelines.runtime import progress

from support.command_tree import commands, parse
from support.servers import PYTHON

STEPS = {name: command for name, command in commands().items() if name != "serve"}


@pytest.mark.parametrize("name", ["", *commands(groups=True)])
def test_help_ends_with_an_example_that_is_a_valid_command(cli, name):
    result = cli(*name.split(), "--help")
    assert (result.code, result.err) == (0, "")
    example = " ".join(result.out.partition("Example:")[2].split())
    assert example.startswith(f"firstsight {name}")
    parse(shlex.split(example)[1:])


@pytest.mark.parametrize("name", commands())
def test_the_command_and_each_of_its_parameters_is_explained(name):
    command = commands()[name]
    assert command.help
    assert [parameter.name for parameter in command.params if not parameter.help] == []


def test_an_option_takes_the_same_kind_of_value_in_every_command():
    kinds = defaultdict(set)
    for command in STEPS.values():
        for option in command.params:
            if option.param_type_name == "option" and option.name != "out" and not option.is_flag:
                kinds[option.opts[0]].add(option.metavar)
    # --clusters is a number of shapes or a store of groups, and `images export` has formats of its own.
    assert {flag for flag, found in kinds.items() if len(found) > 1} <= {"--clusters", "--format"}


@pytest.mark.parametrize("name", sorted(STEPS.keys() - {"show", "trends mark", "trends check-webhook"}))
def test_every_step_takes_the_shared_options_and_shows_progress(cli, monkeypatch, name):
    def shown(description):
        raise InputError(f"shown: {description}")

    monkeypatch.setattr(progress, "progress", shown)
    example = shlex.split(STEPS[name].epilog)[2:]
    result = cli(*example, "--overwrite", "--workers", 1, "--scheduler", "tcp://127.0.0.1:1")
    assert result.err == f"Error: shown: Running {name.split()[-1]}\n"


def test_the_version_is_the_installed_one(cli):
    assert cli("--version").out == f"firstsight {version('firstsight')}\n"


def test_help_loads_nothing_heavy():
    script = (
        "import sys, atexit; from firstsight.__main__ import program\n"
        "atexit.register(lambda: print({'numpy', 'duckdb', 'prefect'} & set(sys.modules))); program()"
    )
    for words in ([], ["trends", "run"], ["images", "run"]):
        output = subprocess.check_output([sys.executable, "-c", script, *words, "--help"], text=True)
        assert output.endswith("set()\n")


def test_a_terminal_gets_progress_and_a_pipe_beside_it_only_results(trend_run, tmp_path):
    terminal, device = pty.openpty()
    args = "report", trend_run.scores, "--counts", trend_run.counts, "--model", trend_run.model
    with subprocess.Popen(
        [*PYTHON, "firstsight", "trends", *args],
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=device,
    ) as process:
        os.close(device)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(terminal, 4096):
                shown += more
        assert process.stdout.read() == b"report.html\n"
    os.close(terminal)
    assert b"Running report" in shown
    assert b"Reading around alerts" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor stays hidden"
