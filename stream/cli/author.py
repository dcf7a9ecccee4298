"""Who makes a change, and the free text that they give with it."""

import getpass
import os
from typing import Any

import click

MAX_AUTHOR_LENGTH = 100


def utf8_text(value: str) -> str:
    """A parameter's type. The shell passes bytes, which need not be text at all."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("it is not UTF-8") from None
    return value


def _author_or_user(_context: Any, _parameter: Any, author: str | None) -> str:
    if author is None:
        return _user_name()
    if not 0 < len(author.strip()) <= MAX_AUTHOR_LENGTH:
        raise click.BadParameter(f"a name has 1 to {MAX_AUTHOR_LENGTH} characters")
    return author.strip()


def _user_name() -> str:
    try:
        return utf8_text(getpass.getuser())
    except (KeyError, OSError, ValueError):  # As in a container, whose user may have no name.
        return f"uid {os.getuid()}"


author_option = click.option(
    "--author",
    metavar="NAME",
    type=utf8_text,
    callback=_author_or_user,
    help="Who is recorded as making the change. [default: your user name]",
)
