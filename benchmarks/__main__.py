"""The command: each section runs in a process of its own, whose environment is fair to the peers."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import machine, report
from benchmarks.sections import SECTIONS, Run
from kmassets.backends.compute import available_threads


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description="Race kmassets against its peers.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--speech", type=Path, metavar="DIR", help="the folder that holds the LibriSpeech folders")
    parser.add_argument("--small", action="store_true", help="try it out on a few rows; figures mean nothing")
    parser.add_argument("--long", action="store_true", help="include the peers that take many minutes")
    parser.add_argument("--write-docs", action="store_true", help="put stored results in docs/speed.md")
    parser.add_argument("--in-this-process", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.sections or ([] if arguments.write_docs else list(SECTIONS))
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)!r}; choose from {', '.join(SECTIONS)}")
    if names and not (arguments.speech and arguments.speech.is_dir()):
        parser.error("--speech must name the folder of librispeech_train_clean_100 and librispeech_test_other")
    run = Run(arguments.speech, available_threads(), arguments.small, arguments.long)
    if arguments.in_this_process:
        return _measure(names[0], run)
    failed = [name for name in names if not _measure_apart(name, run)]
    if arguments.write_docs:
        print("Wrote", report.write_docs(run.results, run.results if run.small else report.DOCS))
    return f"Failed: {', '.join(failed)}" if failed else None


def _measure_apart(name, run):
    """Libraries choose their instructions as they load, so the environment must be set before Python starts."""
    environment = machine.environment(avx2_only=SECTIONS[name].avx2_only)
    if environment is None:
        print(f"Skipped {name}: this processor has nothing beyond AVX2 to do without.")
        return True
    flags = ["--in-this-process", *["--small"] * run.small, *["--long"] * run.long]
    command = [sys.executable, "-m", "benchmarks", name, "--speech", run.speech, *flags]
    return subprocess.run(command, env=environment, check=False).returncode == 0


def _measure(name, run):
    section, rows = SECTIONS[name].load(), []
    setting = machine.describe(run.threads)
    print(f"\n{SECTIONS[name].title}", setting["processor"], *setting["thread_pools"], sep="\n  ", flush=True)
    for row in section.measure(run):
        print(row, flush=True)
        rows.append(row)
    report.store(run.results, name, setting, rows)
    print(section.render(rows))


if __name__ == "__main__":
    sys.exit(main())
