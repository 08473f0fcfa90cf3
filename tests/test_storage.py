import subprocess
import sys

from bert_jax.storage import atomic, write_json

WRITER = """
import pathlib, sys
from bert_jax.storage import atomic
with atomic(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("late")
    print(draft, flush=True)
    input()
"""


def test_a_rerun_clears_a_killed_writers_draft_and_spares_a_live_ones(tmp_path):
    out, pipes = tmp_path / "a[1].json", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", WRITER, out], **pipes) as live,
        subprocess.Popen([sys.executable, "-c", WRITER, out], **pipes) as killed,
    ):
        drafts = [tmp_path / each.stdout.readline().strip() for each in (live, killed)]
        killed.kill()
        killed.wait()
        write_json(out, 1)
        assert [draft.exists() for draft in drafts] == [True, False]
        live.communicate("\n")
    assert live.returncode == 0 and list(tmp_path.iterdir()) == [out] and out.read_text() == "late"


def test_an_abandoned_folder_goes_and_a_users_file_stays(tmp_path):
    (tmp_path / ".draft-0123abcd-out/inner").mkdir(parents=True)
    (tmp_path / ".draft-chapter1-out").write_text("mine")
    with atomic(tmp_path / "out") as draft:
        draft.mkdir()
    assert sorted(path.name for path in tmp_path.iterdir()) == [".draft-chapter1-out", "out"]
