"""The pages' templates."""

from functools import cache

import jinja2


@cache
def template(name: str) -> jinja2.Template:
    # Escaping is automatic and nothing is ever marked safe, so a user's text cannot become markup.
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("detect.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["percent"] = lambda value: "–" if value is None else f"{100 * value:.1f}"
    return pages.get_template(name)
