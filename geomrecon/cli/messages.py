"""One-line messages for a terminal."""

import sys


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error).strip() or type(error).__name__


def printable(text: str) -> str:
    """Line breaks, terminal codes and undecodable bytes in a file's name become escapes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def report(kind: str, message: str) -> None:
    print(f"geomrecon: {kind}: {printable(message)}", file=sys.stderr)
