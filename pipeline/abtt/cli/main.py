"""The `abtt` command."""

import atexit
import gc
import os
import sys

import click

from abtt.cli import analyses, check, experiments, jobs
from abtt.cli.console import fail
from abtt.cli.help import CommandGroup
from abtt.errors import redacted, redacted_url
from abtt.version import __version__


@click.group(
    cls=CommandGroup,
    commands=[
        *(jobs.run, jobs.convert, jobs.fit, jobs.apply, jobs.export, jobs.verify),
        check.check,
        *(analyses.inspect, analyses.neighbours, analyses.evaluate, analyses.tune, analyses.report),
        experiments.experiment,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done or already done, 2 wrong usage, 65 bad input, 73 the destination "
    "holds something else, 75 a temporary fault that is worth a retry, 130 and 143 stopped by a "
    "signal.",
)
@click.version_option(__version__, prog_name="abtt")
def abtt() -> None:
    """Make word vectors better, make a search table smaller, or check a table's rows.

    The table may have any number of rows. One exact pass over them finds the transform, and a
    second applies it. abtt COMMAND -h shows how to use a command.
    """


def main() -> None:
    # A last collection over every library's objects would only delay the exit.
    atexit.register(gc.freeze)
    gc.set_threshold(50_000)  # by default, imports and long lists are searched again and again
    # Passes hold BLAS to one thread anyway; this keeps its idle pool from spinning at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Before macOS 15, nothing else holds Apple's BLAS to one thread.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    # Arrow's usual allocator keeps 30 MB more for each thread. These builds have another.
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "jemalloc")
    if not sys.stderr.isatty() or {"-q", "--quiet", "--log-json"} & set(sys.argv):
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        # On Windows, Click would expand a quoted glob, which stands for one source.
        abtt.main(prog_name="abtt", standalone_mode=False, windows_expand_args=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "abtt"
        cause = error.format_message()
        for argument in sys.argv[1:]:
            cause = cause.replace(argument, redacted_url(argument))
        fail(redacted(cause), f"See {path} --help.", error.exit_code, "--json" in sys.argv)
