"""The command line: `python -m jax_metalqr check | bench | tune`."""

import argparse
import sys
from collections.abc import Sequence

from jax_metalqr import _bench, _check, _tune


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m jax_metalqr")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in (("check", _check), ("bench", _bench), ("tune", _tune)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    return options.run(options)


if __name__ == "__main__":
    sys.exit(main())
