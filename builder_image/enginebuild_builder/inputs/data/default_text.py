"""The text for a build that names no data set: Python's language reference, which every CPython carries.

It is the Python Software Foundation's, under the PSF licence, and is read from the interpreter, never shipped.
"""

import re

from enginebuild_builder.inputs.data.rows import Row

_ROW_CHARACTERS = 1500


def default_rows() -> list[Row]:
    from pydoc_data.topics import topics

    # Topics repeat each other's sections, and a paragraph must not be in both a calibration and an evaluation row.
    paragraphs = dict.fromkeys(part.strip() for name in sorted(topics) for part in re.split(r"\n\s*\n", topics[name]))
    rows, text = [], ""
    for paragraph in paragraphs:
        text += paragraph + "\n\n"
        if len(text) >= _ROW_CHARACTERS:
            rows.append(Row(text=text.strip()))
            text = ""
    return rows
