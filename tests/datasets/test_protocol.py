import numpy as np
import pytest

from ocgnn_scale import Graph, InputError
from ocgnn_scale.datasets.lists import locate_lists
from ocgnn_scale.datasets.protocol import choose_protocol

CLASSES = np.repeat([0, 1, 2, -1], [100, 200, 150, 50])
BINARY = np.repeat([0, 1, -1], [400, 50, 50])


def labelled(y):
    return Graph.from_edges([[0], [1]], y=y, num_nodes=500)


def test_given_normals_come_first_and_labels_then_serve_only_the_metrics():
    found = choose_protocol(labelled(BINARY), normals=np.array([3, 1, 3, 420]))
    assert "listed nodes" in found.rule and found.roles.normals.tolist() == [1, 3, 420]
    assert len(found.test) == 447 and found.truth.sum() == 49


def test_with_given_normals_the_classes_that_they_lack_are_the_anomalies():
    found = choose_protocol(labelled(CLASSES), normals=np.array([0, 300]))
    assert np.array_equal(found.truth, CLASSES[found.test] == 1)


def test_binary_labels_reveal_fifteen_percent_of_the_normals():
    found = choose_protocol(labelled(BINARY))
    known = found.roles.normals
    assert found.rule.startswith("15% of") and len(known) == 60 and not BINARY[known].any()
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
    assert found.rule.startswith("no node is known") and found.roles.normals is None and not len(found.test)


def test_a_label_column_can_be_chosen():
    assert choose_protocol(labelled(np.stack([CLASSES, BINARY], 1)), label_column=1).rule.startswith("15% of")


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
        (None, {"label_use": "both"}, "must be train or evaluate"),
        (None, {"normals": [500]}, "node 500 is not in the graph"),
        (CLASSES, {"label_column": 1}, "no label column 1"),
    ],
)
def test_impossible_requests_are_named(y, options, message):
    with pytest.raises(InputError, match=message):
        choose_protocol(labelled(y), **options)


def test_nodes_may_be_given_as_masks():
    found = choose_protocol(labelled(BINARY), normals=np.arange(500) < 7, anomalies=np.arange(500) == 400)
    assert found.roles.normals.tolist() == list(range(7)) and found.roles.anomalies.tolist() == [400]


def test_inductive_training_holds_no_more_normals_out_than_the_validation_part():
    graph = labelled(CLASSES)
    found = choose_protocol(graph)
    train, held_out = found.roles.within(found.visible(graph)).hold_out(0)
    assert (len(train), len(held_out)) == (120, 0)


def test_dismissed_alerts_leave_the_test_and_are_no_normals():
    found = choose_protocol(labelled(BINARY), dismissed=[1, 2, 400], anomalies=[400], reveal_labels=False)
    assert found.roles.normals is None and found.roles.dismissed.tolist() == [1, 2]
    assert len(found.test) == 447
    assert found.describe()[1] == "Training uses 1 confirmed case, 2 dismissed alerts."


def test_labels_that_are_trained_on_are_all_known_and_a_list_overrides_them():
    found = choose_protocol(
        labelled(BINARY), label_use="train", anomalies=[0], dismissed=[1, 401], normals=[402]
    )
    assert found.roles.counts() == {"normals": 399, "anomalies": 49, "dismissed": 2}
    assert 402 in found.roles.normals and 0 in found.roles.anomalies
    assert found.out_of_fold and np.array_equal(found.test[found.truth], found.roles.anomalies)


def test_a_column_of_ones_and_blanks_gives_confirmed_cases():
    found = choose_protocol(labelled(np.where(BINARY == 1, 1, -1)), label_use="train")
    assert found.roles.normals is None and found.roles.anomalies.tolist() == list(range(400, 450))


def test_a_listed_node_that_is_gone_is_counted_and_skipped():
    graph = Graph.from_edges([[0, 1], [1, 2]], ids=["a", "b", "c"])
    lists, notes = locate_lists(graph, {"anomalies": ["c", "closed", "a"], "normals": None})
    assert lists.keys() == {"anomalies"} and lists["anomalies"].tolist() == [2, 0]
    assert notes == ("anomalies: skipped 1 of 3 ids that the graph does not have, such as 'closed'.",)
    with pytest.raises(InputError, match=r"cases.txt: node 'A' is not in the graph, nor are 1 more; ids are"):
        locate_lists(graph, {"anomalies": ["A", "B", "c"]}, {"anomalies": "cases.txt"})
