"""``metamodel list``."""

import inspect
import warnings

from metamodel import plugins
from metamodel.cli.terminal import say

HEADINGS = {
    "studies": "Studies",
    "models": "Kinds of model",
    "couplers": "Kinds of coupler",
    "surrogates": "Kinds of surrogate",
    "samplers": "Samplers",
}


def show_plugins() -> None:
    """Each plugin with the first line of its docstring, or else with what is wrong with it."""
    for group, heading in HEADINGS.items():
        say(heading)
        width = max(map(len, plugins.installed(group)), default=0)
        for name in plugins.installed(group):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", plugins.PluginWarning)
                try:
                    lines = _about(group, name)
                except plugins.PluginError as error:
                    lines = [f"BROKEN: {error}"]
            lines += dict.fromkeys(f"BROKEN: {one.message}" for one in caught if one.category is plugins.PluginWarning)
            for index, line in enumerate(lines):
                say(f"  {'' if index else name:{width}}  {line}")


def _about(group: str, name: str) -> list[str]:
    plugin = plugins.load(group, name)
    summary = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0].replace("`", "")
    if not plugins.is_built_in(group, name):
        summary = f"{summary} (from {plugins.package(group, name)})".lstrip()
        if group == "surrogates":
            _try_out(name)
    keys = plugin.model_fields if group == "studies" else ()
    return [summary, f"--set {', '.join(keys)}"] if keys else [summary]


def _try_out(name: str) -> None:
    """A kind that every conversion may try shows its faults only at work, so it gets some small tasks."""
    from metamodel.conversion.choice import is_tried_unasked

    if is_tried_unasked(name):
        from metamodel.testing.surrogates import try_out

        try_out(name)
