"""`etl diff`"""

import click


@click.command("diff")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--from", "old", type=int, metavar="VERSION", help="By default, the one before --to, or the newest.")
@click.option("--to", "new", type=int, metavar="VERSION", help="By default, the code as it is now.")
def command(names: tuple[str, ...], old: int | None, new: int | None) -> None:
    """Show how a plan has changed since its newest version.

    It lists nodes and edges added and removed, and changed columns, SQL, Python, settings and parameters.
    Without a NAME, it does so for the whole catalogue.
    """
    from etl_defs.versions.difference import difference
    from etl_defs.versions.subject import subjects

    for subject in subjects(names):
        history = subject.history
        after = subject.document if new is None else history.plan(new)
        earlier = [entry.version for entry in history.versions() if new is None or entry.version < new]
        if (base := max(earlier, default=None) if old is None else old) is None:
            click.echo(f"{subject.name}: there is no earlier version to compare with")
            continue
        changes = difference(history.plan(base), after)
        heading = f"{subject.name}, version {base} -> {'now' if new is None else f'version {new}'}:"
        click.echo(f"{heading}\n{changes.styled()}" if changes else f"{heading} the plan is unchanged")
