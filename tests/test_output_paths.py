from pathlib import Path

import pytest

from geomrecon._files import check_output_path, check_writable


@pytest.mark.parametrize(
    "output_path", ["mesh.obj", "./mesh.obj", "missing/../mesh.obj", "symlink.obj", "hardlink.obj"]
)
def test_check_output_path_rejects_alias_of_input(output_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mesh.obj").write_text("v 0 0 0")
    Path("symlink.obj").symlink_to("mesh.obj")
    Path("hardlink.obj").hardlink_to("mesh.obj")
    with pytest.raises(ValueError, match=r"would overwrite the input mesh\.obj") as error:
        check_output_path(output_path, [None, "absent.obj", Path("mesh.obj")])
    assert f"the output {output_path} " in str(error.value)

    Path("copy.obj").write_text("v 0 0 0")
    check_output_path(output_path, [None, "absent.obj", "copy.obj"])


@pytest.mark.parametrize(
    ("name", "error_type"),
    [(".", IsADirectoryError), ("a/b.txt", FileNotFoundError), ("old/b.txt", NotADirectoryError)],
)
def test_check_writable_names_path_and_changes_nothing(name, error_type, tmp_path):
    (tmp_path / "old").write_text("kept")
    with pytest.raises(error_type) as error:
        check_writable(tmp_path / name)
    assert error.value.filename == str(tmp_path / name)
    check_writable(tmp_path / "old")
    check_writable(tmp_path / "new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "kept"}
