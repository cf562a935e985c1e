from marl_runtime.references.sources import SourceFile
from marl_runtime.runs.code_record import CodeRecord


def record(*paths):
    return CodeRecord({path: SourceFile.read(path).digest for path in paths}, {})


def test_a_file_that_was_not_loaded_again_is_changed_only_by_an_edit_or_a_new_namesake(tmp_path):
    loaded, lazy, other = paths = [tmp_path / name / "__init__.py" for name in ("loaded", "lazy", "other")]
    for number, path in enumerate(paths):
        path.parent.mkdir()
        path.write_text(f"x = {number}")
    trained = record(loaded, lazy)
    assert trained.changes(record(loaded)) == []
    assert trained.changes(record(loaded, other)) == [str(lazy)]
    lazy.write_text("x = 9")
    assert trained.changes(record(loaded)) == [str(lazy)]
