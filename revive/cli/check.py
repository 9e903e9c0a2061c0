"""The `check` command."""

import argparse

from revive.cli.options import Commands, add_command, add_data


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "check", "audit logs before training", _check)
    parser.add_argument("task", metavar="TASK.yaml", help="the graph and its columns")
    add_data(parser)


def _check(options: argparse.Namespace) -> None:
    from revive.pipelines.prepare import check

    audit = check(options.task, options.data)
    print(audit.summary)
    for level, heading in (("warning", "Warnings"), ("note", "Notes")):
        texts = [finding.text for finding in audit.findings if finding.level == level]
        print(f"\n{heading}:" if texts else f"\nNo {heading.lower()}.")
        for text in texts:
            print(f"- {text}")
