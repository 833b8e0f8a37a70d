"""`ocgnn-scale evaluate`."""

import json
from typing import Annotated

from typer import Option

from ocgnn_scale import progress
from ocgnn_scale.cli.flags import JsonFlag, expand_flags
from ocgnn_scale.cli.known import Known
from ocgnn_scale.cli.source import Source
from ocgnn_scale.cli.train import ranked
from ocgnn_scale.errors import InputError
from ocgnn_scale.settings import Settings

_TOP = Option(help="The K of precision in the top K. [default: the number of anomalies in the test]")


@expand_flags
def evaluate(
    source: Source,
    known: Known,
    settings: Settings,
    seeds: Annotated[int, Option(help="How many runs, each with its own seed and split.")] = 5,
    known_normals: Annotated[float | None, Option(help="Reveal this share or number of normals.")] = None,
    known_anomalies: Annotated[float | None, Option(help="Reveal this share or number of anomalies.")] = None,
    baselines: Annotated[bool, Option("--baselines", help="Add forests and a logistic regression.")] = False,
    top: Annotated[int | None, _TOP] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure how well the model and each of its detectors rank anomalies. It takes the flags of train."""
    from ocgnn_scale.estimator import OCGNN
    from ocgnn_scale.evaluation import comparison

    graph = source.load(settings.directed, entity=settings.entity)
    graph = ranked(graph, settings, source)
    known.lists(graph, source)  # refuses a list that was made for another graph, by its file's name
    for line in graph.notes:
        progress.say(line)
    try:
        found = comparison.evaluate(
            graph,
            OCGNN(**settings.values()),
            seeds=seeds,
            known_normals=known_normals,
            known_anomalies=known_anomalies,
            baselines=baselines,
            top=top,
            **known.ids(graph, source),
            label_use=known.label_use,
            normal_class=known.normal_class,
            label_column=source.label_number,
            hide_labels=known.hide_labels,
        )
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    result = {"methods": found.summary(), "runs": found.runs, "top": found.top, "notes": found.notes}
    print(json.dumps(result) if as_json else found)
