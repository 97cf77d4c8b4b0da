"""Building blocks of a page. It is a tree of elements until it is written, so no text can become markup."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from enginebuild_cli.display import printable

Content = Element | str | None


def tag(name: str, *children: Content, css: str = "", **attributes: str) -> Element:
    element = Element(name, attributes | ({"class": css} if css else {}))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child.expandtabs())
        elif child:
            element.text = (element.text or "") + printable(child.expandtabs())
    return element


def document(title: str, *body: Content) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element(
            "meta",
            {"http-equiv": "Content-Security-Policy", "content": "default-src 'none'; style-src 'unsafe-inline'"},
        ),
        Element("meta", {"name": "viewport", "content": "width=device-width, initial-scale=1"}),
        tag("title", title),
        tag("style", files(__package__).joinpath("style.css").read_text()),
    )
    page = tag("html", head, tag("body", tag("main", *body)), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"


def section(title: str, *children: Content, empty: str = "") -> Element:
    """With the text `empty` in place of children that are all None."""
    body = children if any(child is not None for child in children) else [tag("p", empty, css="quiet")]
    return tag("section", tag("h2", title), *body, id=title.lower().replace(" ", "-"))


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]], css: str = "") -> Element | None:
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    head = tag("thead", tag("tr", *(tag("th", heading, scope="col") for heading in headings)))
    return tag("div", tag("table", head, tag("tbody", *body), css=css), css="scroll") if body else None


def facts(values: Mapping[str, object]) -> Element:
    known = {name: value for name, value in values.items() if value not in (None, "")}
    return tag("dl", *(part for name, value in known.items() for part in (tag("dt", name), tag("dd", str(value)))))


def badge(text: str, good: bool | None) -> Element:
    return tag("span", text, css="badge " + {True: "good", False: "bad", None: "neutral"}[good])


def bar(share: float, start: float = 0, *, bad: bool = False) -> Element:
    """`share` and `start` are fractions of the track."""
    style = f"margin-left:{start:.2%};width:{min(max(share, 0), 1):.2%}"
    return tag("div", tag("div", css="bar bad" if bad else "bar", style=style), css="track")
