"""The `check` command."""

import argparse

from revive.cli.options import Commands, add_command, add_data


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "check", "audit logs before training", _check)
    parser.add_argument("task", metavar="TASK.yaml", help="the graph and its columns")
    add_data(parser)
    parser.add_argument("--all", action="store_true", help="print every finding in full, however many there are")


def _check(options: argparse.Namespace) -> None:
    from revive.pipelines.prepare import check

    audit = check(options.task, options.data)
    print(audit.summary)
    shortened = False
    for level in ("warning", "note"):
        groups = audit.groups(level)
        print(f"\n{level.capitalize()}s:" if groups else f"\nNo {level}s.")
        for group in groups:
            for finding in (*group.shown, *group.rest) if options.all else group.shown:
                print(f"- {finding.text if options.all else finding.brief or finding.text}")
                shortened |= bool(finding.brief or group.rest)
            if group.rest and not options.all:
                print(f"  {group.likewise}")
    if shortened and not options.all:
        print("\nThis is what matters most. --all prints every finding in full.")
