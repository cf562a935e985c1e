"""Run folders that are written rather than trained, and readers of what a report makes of them."""

import csv
import json
from html.parser import HTMLParser

import tomli_w

from marl_runtime.experiments.reports.groups import sort_into_tasks
from marl_runtime.experiments.reports.options import ReportOptions
from marl_runtime.experiments.reports.runs import read_run
from marl_runtime.experiments.saved_runs import find_runs


def write_run(
    folder,
    final,
    lines=10,
    evaluates=True,
    pace=1.0,
    agent="a",
    family="return",
    also=None,
    stopped=False,
    **config,
):
    """In ten even steps its return rises to `final`, and `also` to its values. Evaluations are 100 higher."""
    folder.mkdir(parents=True)
    config = {"scenario": "toy", "algo": "mappo", "seed": 0, "steps": 100} | config
    (folder / "config.toml").write_text(tomli_w.dumps(config), "utf-8")
    description = {"format": config.get("format", 1), "env": {"agents": [agent, "b"]}}
    (folder / "run.json").write_text(json.dumps(description))
    is_finished = stopped or 10 * lines >= config["steps"]
    with (folder / "metrics.jsonl").open("w") as log:
        for line in range(1, lines + 1):
            mean = final * line / 10
            returns = {"mean": mean, "team": 2 * mean, agent: mean - 1, "b": mean + 1}
            record = {f"{family}/{key}": value for key, value in returns.items()}
            record |= {f"eval/return/{key}": value + 100 for key, value in returns.items() if evaluates}
            record |= {key: value * line / 10 for key, value in (also or {}).items()}
            print(json.dumps({"step": 10 * line, "seconds": pace * line} | record), file=log)
        log.write('{"step": 1' * (not is_finished))
    if is_finished:
        (folder / "result.json").write_text("{}")


def read_tasks(folder, **options):
    options = ReportOptions(**options)
    return sort_into_tasks([read_run(*each, options.metric) for each in find_runs([folder]).items()], options)


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    """Also reads a figure in SVG."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def text(self):
        return " ".join(" ".join(self.texts).split())
