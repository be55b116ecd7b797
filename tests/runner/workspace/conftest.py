import os
import shutil

import pytest


@pytest.fixture(params=["with merge-tree", "before 2.38"])
def any_git(request, tmp_path, monkeypatch):
    """The installed git, and that git with an older one's lack of ``merge-tree --write-tree``."""
    if request.param == "before 2.38":
        older = tmp_path / "bin" / "git"
        older.parent.mkdir()
        refusal = '[ "$3" = merge-tree ] && exit 129'
        older.write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("git")} "$@"\n')
        older.chmod(0o755)
        monkeypatch.setenv("PATH", f"{older.parent}:{os.environ['PATH']}")
