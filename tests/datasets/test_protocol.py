import numpy as np
import pytest

from ocgnn_scale import Graph, InputError
from ocgnn_scale.datasets.protocol import choose_protocol

CLASSES = np.repeat([0, 1, 2, -1], [100, 200, 150, 50])
BINARY = np.repeat([0, 1, -1], [400, 50, 50])


def labelled(y):
    return Graph.from_edges([[0], [1]], y=y, num_nodes=500)


def test_given_normals_come_first_and_labels_then_serve_only_the_metrics():
    found = choose_protocol(labelled(BINARY), normals=np.array([3, 1, 3, 420]))
    assert found.rule.startswith("rule 1") and found.roles.normals.tolist() == [1, 3, 420]
    assert len(found.test) == 447 and found.truth.sum() == 49


def test_with_given_normals_the_classes_that_they_lack_are_the_anomalies():
    found = choose_protocol(labelled(CLASSES), normals=np.array([0, 300]))
    assert np.array_equal(found.truth, CLASSES[found.test] == 1)


def test_binary_labels_reveal_fifteen_percent_of_the_normals():
    found = choose_protocol(labelled(BINARY))
    known = found.roles.normals
    assert found.rule.startswith("rule 2") and len(known) == 60 and not BINARY[known].any()
    assert np.array_equal(found.test, np.setdiff1d(np.arange(450), known))
    assert [len(part) for part in found.roles.hold_out(0)] == [48, 12]


@pytest.mark.parametrize(("chosen", "normal", "sizes"), [(None, 1, [120, 30, 50]), ("0", 0, [60, 15, 25])])
def test_a_normal_class_is_split_with_as_many_others(chosen, normal, sizes):
    found = choose_protocol(labelled(CLASSES), normal_class=chosen)
    parts = found.roles.normals, found.validation, found.test
    assert [int((CLASSES[part] == normal).sum()) for part in parts] == sizes
    assert [int((CLASSES[part] != normal).sum()) for part in parts] == [0, *sizes[1:]]
    assert len(np.unique(np.concatenate(parts))) == sum(map(len, parts))
    assert CLASSES[np.concatenate(parts)].min() >= 0


@pytest.mark.parametrize("y", [None, np.stack([BINARY, BINARY], 1), np.full(500, np.nan)])
def test_without_one_column_of_labels_all_nodes_are_mostly_normal(y):
    found = choose_protocol(labelled(y))
    assert found.rule.startswith("rule 4") and found.roles.normals is None and not len(found.test)


def test_a_label_column_can_be_chosen():
    assert choose_protocol(labelled(np.stack([CLASSES, BINARY], 1)), label_column=1).rule.startswith("rule 2")


def test_known_anomalies_leave_the_test():
    found = choose_protocol(labelled(BINARY), anomalies=np.array([400, 401]))
    assert found.roles.anomalies.tolist() == [400, 401] and found.truth.sum() == 48


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (CLASSES, {"normal_class": 7}, "no node has class 7; the classes are 0, 1, 2"),
        (None, {"normal_class": 0}, "no single column of labels"),
        (np.ones(500), {}, "no normal nodes"),
        (None, {"normals": np.array([], int)}, "no normal nodes"),
        (None, {"normals": np.array([4]), "anomalies": np.array([4])}, "node 4 is given both"),
        (CLASSES, {"label_column": 1}, "no label column 1"),
    ],
)
def test_impossible_requests_are_named(y, options, message):
    with pytest.raises(InputError, match=message):
        choose_protocol(labelled(y), **options)
