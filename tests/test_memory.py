import pytest

from ocgnn_scale.system import memory


@pytest.mark.parametrize(
    ("group", "limits"), [("0::/job/step", [3 << 30, 8 << 30]), ("0::/", [8 << 30]), ("", [])]
)
def test_the_limits_of_a_container_and_of_a_job_within_it_are_found(tmp_path, group, limits):
    files = {"proc/self/cgroup": f"1:cpu:/other\n{group}"}
    for folder, limit in {".": 8 << 30, "job": 3 << 30, "job/step": "max", "other": 1}.items():
        files[f"sys/fs/cgroup/{folder}/memory.max"] = limit
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory._group_limits(tmp_path) == limits


def test_the_budget_is_a_third_of_a_small_containers_memory(monkeypatch):
    monkeypatch.delenv("OCGNN_MEMORY_GIB", raising=False)
    monkeypatch.setattr(memory, "_group_limits", lambda: [3 << 20])
    assert memory.budget() == 1 << 20
