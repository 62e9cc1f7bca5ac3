"""`etl delivery verify`"""

from pathlib import Path

import click


@click.command()
@click.argument("package", type=click.Path(path_type=Path))
def verify(package: Path) -> None:
    """Check a package's files against their hashes, offline.

    PACKAGE is a folder or a .zip. The exit code is 1 if a file has changed, is missing or was added.
    """
    from etl_defs.deliveries.package.verify import read_descriptor, verify_package

    if problems := verify_package(package):
        raise click.ClickException("\n".join(["The package is not intact.", *problems]))
    descriptor = read_descriptor(package)
    state = "approved" if descriptor.get("approved") is True else "not approved"
    click.echo(f"The package is intact: all {len(descriptor['resources'])} files match their hashes. It is {state}.")
