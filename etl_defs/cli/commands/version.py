"""`etl version`"""

import os

import click


@click.command("version")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("-m", "--message", "entries", multiple=True, required=True, help="An entry of the changelog. Repeatable.")
@click.option("-t", "--ticket", "tickets", multiple=True, help="A ticket's reference or address. Repeatable.")
def command(names: tuple[str, ...], entries: tuple[str, ...], tickets: tuple[str, ...]) -> None:
    """Record a new version of a pipeline.

    It adds to the changelog and keeps a snapshot of the plan, in versions/NAME/ beside the code. Commit both.
    Without a NAME, it does so for every pipeline, sub-pipeline and contract that is new or has changed.
    """
    from etl_defs.versions.subject import subjects

    if not all(entry.strip() for entry in entries):
        raise click.BadParameter("Say what has changed.", param_hint="--message")
    # All are built first, so that a broken one leaves nothing half recorded.
    found = [(subject, subject.unrecorded) for subject in subjects(names)]
    due = [(subject, changes) for subject, changes in found if names or changes is None or changes]
    if not due:
        click.echo("No plan has changed. Name a pipeline to record a version all the same.")
    for subject, changes in due:
        version = subject.history.record(subject.document, entries, tickets)
        click.echo(f"{subject.name}: recorded version {version.version} in {os.path.relpath(subject.history.folder)}")
        if changes is not None:
            click.echo(changes.styled() if changes else "  the plan is unchanged")
