from dataclasses import fields

import numpy as np
import pytest

from ocgnn_scale import InputError
from ocgnn_scale.gnn.encoder import ENCODERS
from ocgnn_scale.kernels.backends import BACKENDS
from ocgnn_scale.settings import Settings, read_settings


@pytest.mark.parametrize(
    "wrong",
    [
        {"encoder": "sag"}, {"fanout": ()}, {"fanout": (0,)}, {"fanout": (2,) * 9}, {"fanout": "15;10"},
        {"fanout": (10**6,)}, {"hidden": 10**9}, {"hidden": 1.5}, {"hidden": None}, {"beta": 1},
        {"dropout": 1.0}, {"seed": -1}, {"device": "gpu"}, {"steps": 5, "epochs": 5}, {"node_vectors": True},
        {"lr": np.nan}, {"hidden": 30, "encoder": "gat"},
    ],
)  # fmt: skip
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        Settings(**wrong)


def test_values_become_plain():
    values = Settings(fanout=np.array([3, -1]), hidden=np.int64(8), lr=1).values()
    assert repr([values[name] for name in ("fanout", "hidden", "lr")]) == "[(3, -1), 8, 1.0]"


def test_the_choices_are_those_of_the_tables():
    choices = {
        setting.name: set(setting.metadata["values"].wording.split("|")) for setting in fields(Settings)
    }
    assert choices["encoder"] == set(ENCODERS) and choices["backend"] == {"auto", *BACKENDS}


@pytest.mark.parametrize(
    ("text", "message"),
    [("hiden = 3", "no setting 'hiden'"), ("lr = 'x'", "lr is 'x'"), ("\nlr =", "line 2")],
)
def test_a_wrong_toml_file_is_named(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text + "\n")
    with pytest.raises(InputError, match=f"run.toml: .*{message}"):
        read_settings(tmp_path / "run.toml")
