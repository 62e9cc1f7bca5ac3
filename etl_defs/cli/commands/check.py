"""`etl check`"""

import click

from etl_defs.errors import EtlError


@click.command("check")
def command() -> None:
    """Fail if a plan has changed without a new version.

    It builds every pipeline, sub-pipeline and contract of the catalogue, without data or credentials. Run it in CI.
    """
    from etl_defs.versions.subject import subjects

    broken, unrecorded = [], []
    for subject in subjects():
        try:
            changes = subject.unrecorded
        except EtlError as error:
            broken.append(subject.name)
            click.echo(f"{click.style('error  ', fg='red')} {subject.name}: {error.message}")
            continue
        if changes is None:
            unrecorded.append(subject.name)
            click.echo(f"{click.style('new    ', fg='yellow')} {subject.name}: it has no version")
            continue
        version = subject.history.versions()[0].version
        if changes:
            unrecorded.append(subject.name)
            click.echo(f"{click.style('changed', fg='yellow')} {subject.name}, since version {version}:")
            click.echo(changes.styled())
        else:
            click.echo(f"{click.style('ok     ', fg='green')} {subject.name}, version {version}")

    advice = [
        *([f"Mend {', '.join(broken)}."] if broken else []),
        *([f'Record a version: etl version {" ".join(unrecorded)} -m "What changed, and why"'] if unrecorded else []),
    ]
    if advice:
        raise click.ClickException(" ".join(advice))
