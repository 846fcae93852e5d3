"""Write docs/api.md from the docstrings. A test checks that it is current."""

import inspect
import re
from pathlib import Path
from typing import Any

import lcn
import lcn.preprocessing
import lcn.recognition

PAGE = Path(__file__).with_name("api.md")


def call(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return name + str(inspect.Signature([p for p in parameters if p.name != "self"]))


def markdown(docstring: str) -> str:
    """NumPy's sections become lists."""
    summary, *sections = re.split(r"\n\n(\w+)\n-+\n", docstring.replace("``", "`"))
    parts = [summary]
    for title, entries in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{entries}\n```")
            continue
        items = []
        for entry in re.split(r"\n(?=\S)", entries):
            heading, _, text = entry.partition("\n")
            name, _, kind = heading.partition(" : ")
            head = f"- `{name}`" + (f" ({kind})" if kind else "")
            items.append(f"{head}: {' '.join(text.split())}" if text else head)
        parts += [f"**{title}**", "\n".join(items)]
    return "\n\n".join(parts)


def describe(name: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        rows = [f'- `"{key}"`: `{function.__name__}`' for key, function in value.items()]
        return [f"### {name}", "\n".join(rows)]
    parts = [f"### {name}", f"`{call(name, value)}`", markdown(inspect.getdoc(value))]
    for member, method in vars(value).items() if inspect.isclass(value) else []:
        if inspect.isfunction(method) and method.__doc__ and not member.startswith("_"):
            parts += [f"#### `{call(member, method)}`", markdown(inspect.getdoc(method))]
    return parts


def page() -> str:
    imports = "`import lcn`, `import numpy as np` and `from lcn import recognition`"
    source = "`python docs/make_api.py` builds this page from the docstrings."
    parts = ["# API reference", f"The examples follow {imports}.\n{source}"]
    for module in lcn, lcn.preprocessing, lcn.recognition:
        parts += [f"## {module.__name__}", markdown(inspect.getdoc(module))]
        for name in module.__all__:
            parts += describe(name, getattr(module, name))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
