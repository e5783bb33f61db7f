"""The site. Its source is the whole checkout, so that one relative link works here and on a git host."""

import inspect
import os
import shutil
from importlib.metadata import version as version_of
from pathlib import Path

from pygments.lexers import TextLexer

from metamodel.spec import Spec

HERE = Path(__file__).parent

project = html_title = "Bayesian metamodeling"
copyright = "The bayesian-metamodel contributors"
release = version_of("bayesian-metamodel")

extensions = ["myst_nb", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**", "tutorials/*"]
exclude_patterns = ["docs/site", "**/.ipynb_checkpoints"]
myst_heading_anchors = 4
smartquotes = False

nb_execution_mode = "force"
nb_execution_timeout = 600  # of a cell, which may have to compile
nb_execution_raise_on_error = nb_execution_show_tb = True
os.environ["PYTHONSTARTUP"] = str(HERE / "kernel.py")

default_role = "py:obj"
autodoc_default_options = {
    "members": True,
    "show-inheritance": True,
    "exclude-members": "model_config, model_post_init, positional",
}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
html_copy_source = False

BELOW = {"docs/surrogates": "surrogates/*", "tutorials/README": "*"}
"""The pages that have others under them."""


def add_navigation(app, page, source):
    """A git host would show these directives as code, so they are not in the pages."""
    if page == root_doc:
        source[0] += "\n" + (HERE / "navigation.txt").read_text("utf-8")
    elif page in BELOW:
        source[0] += f"\n```{{toctree}}\n:hidden:\n:glob:\n\n{BELOW[page]}\n```\n"


def signature_of_fields(app, what, name, item, options, signature, returns):
    """A declaration takes its fields as arguments, which its `__init__` does not show."""
    if not (what == "class" and isinstance(item, type) and issubclass(item, Spec)):
        return None
    shown = {
        key: key if field.is_required() else f"{key}={field.get_default(call_default_factory=True)!r}"
        for key, field in sorted(item.model_fields.items(), key=lambda entry: not entry[1].is_required())
        if key != "kind"
    }
    own = inspect.getfullargspec(item.__init__)
    first = [shown.pop(key) for key in dict.fromkeys([*item.positional, *own.args]) if key in shown]
    star = f"*{shown.pop(own.varargs, '')}"
    return f"({', '.join([*first, star, *shown.values()]).removesuffix('*').removesuffix(', ')})", None


def add_index(app, error):
    if error is None:
        shutil.copyfile(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-signature", signature_of_fields)
    app.connect("build-finished", add_index)
