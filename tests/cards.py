import contextlib
import io
import re


def card_program(folder, monkeypatch):
    """Run the program on a card in the card's folder, and return what it defines."""
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert "fairseq_ext" not in code
    assert len(code.splitlines()) <= 55
    monkeypatch.chdir(folder)
    with contextlib.redirect_stdout(io.StringIO()):
        exec(code, names := {})
    return names
