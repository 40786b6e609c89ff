"""Runs a command, such as ``fairseq-train ...``, on the stand-in device, and prints its waits."""

import sys
from importlib.metadata import entry_points

from benchmarks import stand_in


def main() -> None:
    del sys.argv[0]
    found = entry_points(group="console_scripts", name=sys.argv[0] if sys.argv else "")
    if not found:
        raise SystemExit(stand_in.__doc__)
    command = next(iter(found)).load()
    stand_in.install()
    with stand_in.recorded() as waits:
        try:
            command()
        finally:
            summary = f"{len(waits.reads)} reads from the device, {waits.ours} of them ours"
            print(summary, waits.by_line(), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
