"""Lines of numbers, which is what OBJ, OFF and the text forms of PLY and STL come down to."""

import codecs
import re
from typing import NamedTuple

import numpy as np
import orjson

from geomrecon._kernels.cpu import Array, inline, jit

_LF, _CR, _SPACE, _HASH = b"\n\r #"
_PLUS, _MINUS, _DOT, _SLASH, _ZERO, _NINE, _E, _I, _Q = b"+-./09eIQ"
_LOWER_CASE, _LAST_ASCII = 32, 127
_POWERS = np.array([float(10**power) for power in range(23)])

# Whitespace that replaces the end of a continued line, so that messages can still count lines.
_CONTINUATION = b"\v"
_BACKSLASH_AT_LINE_END = re.compile(rb"\\[ \t]*+(?:\r\n?|\n|\Z)")
# Microsoft's C runtime prints 1.#INF, -1.#IND, 1.#QNAN and -nan(ind).
_MSVC_NON_FINITE = re.compile(rb"1\.#[IQ]\w*|nan\(\w*\)")
_CONTROL_CHARACTERS = re.compile("[\0-\b\n-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")


class Rows(NamedTuple):
    """Row i holds `values[offsets[i]:offsets[i + 1]]`, and starts at `text[positions[i]]`."""

    values: Array
    offsets: Array
    positions: Array
    text: bytes

    def select(self, start: int, stop: int) -> "Rows":
        offsets, positions = self.offsets[start : stop + 1], self.positions[start:stop]
        return Rows(self.values, offsets, positions, self.text)

    def require(self, holds: Array, problem: str) -> None:
        """Refuse the first row for which `holds` is false."""
        if not holds.all():
            raise ValueError(f"{_line(self.text, self.positions[holds.argmin()])} {problem}")

    def points(self) -> Array:
        """The first three numbers of each row. Colours or normals may follow them."""
        self.require(np.diff(self.offsets) >= 3, "has fewer than three coordinates")
        start, stop = self.offsets[[0, -1]]
        if stop - start == 3 * len(self.positions):
            return self.values[start:stop].reshape(-1, 3)
        return self.values[self.offsets[:-1, None] + np.arange(3)]


def get_columns(values: Array, starts: Array, counts: Array, width: int, fill: float) -> Array:
    """Return (N, `width`) rows of `counts` values from `starts` on, padded with `fill`."""
    columns = np.arange(width)
    indices = np.where(columns < counts[:, None], starts[:, None] + columns, len(values))
    return np.append(values, fill)[indices]


def as_text(data: bytes) -> bytes:
    """Ready for `scan`. Only ASCII has a meaning, so names and comments need no decoding."""
    data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\0")
    if b"\0" in data:
        raise ValueError("it is binary or UTF-16, and must be ASCII or UTF-8 text")
    return data


def decode_text(data: bytes) -> str:
    """Decode UTF-8, such that `encode_line` restores the bytes of any other encoding."""
    return data.decode(errors="surrogateescape")


def replace_surrogates(text: str) -> str:
    """Make a result of `decode_text` valid Unicode, which other formats require."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def sanitize_line(text: str) -> str:
    """Replace what would end or continue a line, so that a name cannot add a statement."""
    return re.sub(r"\\$", "_", _CONTROL_CHARACTERS.sub(" ", text).strip(" \t"))


def encode_line(text: str) -> bytes:
    return sanitize_line(text).encode(errors="surrogateescape") + b"\n"


def join_continued_lines(text: bytes) -> bytes:
    """Join each line that ends in a backslash, outside a comment, to the next one."""
    previous_end = 0

    def replace_line_end(match: re.Match[bytes]) -> bytes:
        nonlocal previous_end
        segment, previous_end = text[previous_end : match.start()], match.end()
        is_comment = b"#" in segment[max(segment.rfind(b"\n"), segment.rfind(b"\r")) + 1 :]
        return match[0] if is_comment else _CONTINUATION

    return _BACKSLASH_AT_LINE_END.sub(replace_line_end, text) if b"\\" in text else text


def scan(text: bytes, *keywords: bytes, start: int = 0, field: int = -1) -> Rows:
    """The numbers on each line that begins with one of `keywords`, or else on every line.

    `#` starts a comment. A `field` of 0, 1 or 2 selects from words like `7/1/2`, where an empty
    or absent one reads as 0. Keywords have at most eight lower-case letters.
    """
    keys = np.array([int.from_bytes(keyword) for keyword in keywords], np.int64)
    padded = np.frombuffer(text + b"\n\n", np.uint8)
    values, offsets, positions, unparsed = _scan(padded, keys, start, field)
    if len(unparsed):
        joined = unparsed.tobytes()
        if b"#" in joined or b"(" in joined:
            joined = _MSVC_NON_FINITE.sub(b"nan", joined)
        indices, words = np.isnan(values).nonzero()[0], iter(joined.split())
        try:
            values[indices] = np.fromiter(map(float, words), float, len(indices))
        except ValueError:
            index = len(indices) - len(list(words)) - 1
            word = joined.split()[index][:40].decode(errors="replace")
            line = _line(text, positions[np.searchsorted(offsets, indices[index], "right") - 1])
            raise ValueError(f"{line} has {word!r} in place of a number") from None
    return Rows(values, offsets, positions, text)


def format_rows(prefix: bytes, *arrays: Array) -> bytes:
    """A line for each row of `arrays`, with the shortest digits that read back the same."""
    if not len(arrays[0]):
        return b""
    if len(arrays) > 1:
        rows = zip(*(format_rows(b"", array).splitlines() for array in arrays), strict=True)
        return prefix + (b"\n" + prefix).join(map(b" ".join, rows)) + b"\n"
    nested = format_nested_lists(arrays[0])
    return prefix + nested[2:-2].replace(b"],[", b"\n" + prefix).replace(b",", b" ") + b"\n"


def format_nested_lists(array: Array) -> bytes:
    """Return `array` as JSON. Text formats cannot store non-finite values, which become 0."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        array = np.where(np.isfinite(array), array, 0)
    return orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)


def _line(text: bytes, position: int) -> str:
    head = text[: position + 1]
    return f"line {len(head.splitlines()) + head.count(_CONTINUATION)}"


@jit
def _scan(text: Array, keys: Array, start: int, field: int) -> tuple[Array, ...]:
    """`text` must end in two line feeds, which stop every inner loop.

    A word that is not a short decimal becomes NaN, and is copied out for Python's `float`.
    """
    capacity = len(text) // 2 + 1  # Pages that stay untouched cost no memory.
    values, unparsed = np.empty(capacity), np.empty(len(text), np.uint8)
    offsets, positions = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    offsets[0] = count = rows = unparsed_length = 0
    at, is_new_line = start, True
    while at < len(text) - 1:
        byte, begin = text[at], at
        if not _in_word(byte):
            at += 1
            if byte == _HASH:
                while not _ends_line(text[at]):
                    at += 1
            is_new_line |= _ends_line(byte)
            continue

        if is_new_line:
            if len(keys):
                key, matches = 0, False
                while _in_word(text[at]) and text[at] <= _LAST_ASCII:
                    key = key << 8 | text[at] | _LOWER_CASE
                    at += 1
                for index in range(len(keys)):
                    matches |= key == keys[index] and at - begin <= 8
                if not matches and at > begin:
                    while not _ends_line(text[at]):
                        at += 1
                    continue
                if text[at] > _LAST_ASCII:  # Report a no-break space: it must not hide a vertex.
                    at = begin
            offsets[rows], positions[rows], is_new_line = count, begin, False
            rows += 1
            continue

        if field > 0:
            slash_count = 0
            while _in_word(text[at]) and slash_count < field:
                slash_count += text[at] == _SLASH
                at += 1
            byte = text[at]
            if byte == _SLASH or not _in_word(byte):
                while _in_word(text[at]):
                    at += 1
                values[count] = 0
                count += 1
                continue

        # A whole number below 2⁵³ and a power of ten up to 10²² are exact, so one rounding remains.
        at += byte in (_PLUS, _MINUS)
        whole, digits, power, after_point = 0, 0, 0, False
        while _is_digit(text[at]) or (text[at] == _DOT and not after_point):
            if text[at] == _DOT:
                after_point = True
            else:
                whole = whole * 10 + (text[at] - _ZERO)
                digits, power = digits + 1, power - after_point
            at += 1
        if text[at] | _LOWER_CASE == _E and text[at + 1] in (_PLUS, _MINUS):
            direction, exponent = -1 if text[at + 1] == _MINUS else 1, 0
            at += 2
            digits *= _is_digit(text[at])
            while _is_digit(text[at]) and exponent < 1000:
                exponent = exponent * 10 + (text[at] - _ZERO)
                at += 1
            power += direction * exponent
        is_whole_word = not _in_word(text[at]) or (field >= 0 and text[at] == _SLASH)
        if text[at] == _HASH and text[at - 1] == _DOT and text[at + 1] in (_I, _Q):
            at, is_whole_word = at + 1, False  # `_MSVC_NON_FINITE`, not a comment
        while _in_word(text[at]):
            at += 1
        if is_whole_word and 0 < digits <= 18 and whole < 2**53 and abs(power) < len(_POWERS):
            value = whole / _POWERS[-power] if power < 0 else whole * _POWERS[power]
            values[count] = -value if byte == _MINUS else value
        else:
            values[count] = np.nan
            for index in range(begin, at + 1):
                unparsed[unparsed_length] = text[index] if index < at else _SPACE
                unparsed_length += 1
        count += 1
    offsets[rows] = count
    return values[:count], offsets[: rows + 1], positions[:rows], unparsed[:unparsed_length]


@inline
def _in_word(byte: int) -> bool:
    return (byte > _SPACE) & (byte != _HASH)


@inline
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@inline
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _NINE
