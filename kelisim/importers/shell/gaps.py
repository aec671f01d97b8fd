"""Gaps: the places in a text whose value only running the script would tell.

A gap is a label between two NULs, which no script holds. It is plain text, so it passes through
variables, word splitting and `eval` as the value would have.
"""

import re

GAP = re.compile(r"\0([^\0]*)\0")
_TEST, _PLACE = "@", "%"


def variable(name: str) -> str:
    return f"\0{name}\0"


def undecided(line: int) -> str:
    """Marks a word that is there only if the test on this line goes one way."""
    return f"\0{_TEST}{line}\0"


def place(line: int) -> str:
    """A command's output, a placeholder, or an expansion that is not understood."""
    return f"\0{_PLACE}{line}\0"


def has_gap(text: str) -> bool:
    return "\0" in text


def named(text: str, name: str) -> str:
    """With each anonymous gap named for the variable that now holds it."""
    return GAP.sub(lambda gap: variable(name) if gap[1].startswith(_PLACE) else gap[0], text)


def shown(text: str) -> str:
    def show(gap: re.Match[str]) -> str:
        return {_TEST: "", _PLACE: "$(...)"}.get(gap[1][:1], f"${gap[1]}")

    return GAP.sub(show, text).replace("\0", "")


def explained(text: str) -> str:
    """Why a text with a gap is not known, and what to do."""
    label = gap[1] if (gap := GAP.search(text)) else _PLACE
    if label.startswith(_TEST):
        return (
            f"depends on the test on line {label[1:]}, which only running the script would decide. "
            "Keep one branch."
        )
    if label.startswith(_PLACE):
        return f"has a value on line {label[1:]} that cannot be worked out. Write the value there."
    return f"needs ${label}, whose value the script does not say. Add --env {label}=VALUE."
