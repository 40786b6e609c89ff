"""The steps of a job that can be run again: each is redone unless its result is still right."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_ext.formats import ownership, scores
from fairseq_ext.formats.digests import content_digest, file_digest, visible_files
from fairseq_ext.formats.folders import read_manifest, write_json

_VERSION = 1


@dataclass(frozen=True)
class Step:
    """A command that makes the file or folder `result`. A hidden file beside that records how.

    ::

        if (cause := step.begin(reads=[text])) is not None:
            ...  # make the result
            step.finish()
    """

    result: Path
    command: Sequence[str]
    """Any words that state all of the step's settings."""

    def begin(self, reads: Iterable[Path] = (), model: str | None = None) -> str | None:
        """Return why the step must run, or None if its result is up to date.

        It reads the files and folders in `reads`, and the `model` that ``convert`` takes.
        """
        paths = list(reads)
        inputs = {}
        if model is not None and Path(model).exists():
            paths += _model_files(Path(model))
        elif model is not None:
            inputs[model] = _hub_revision(model)
        # An input may hold the step's own result, or all those of the job.
        without = self.result, self.result.parent
        files = {str(path): visible_files(path, without) for path in paths}
        inputs |= {name: content_digest(each) if each else None for name, each in files.items()}
        is_inherited = self._take_over_stamp([f for each in files.values() for f in each.values()])
        cause = None if is_inherited else self._cause(inputs)
        if cause is not None or is_inherited:
            self._write({"command": list(self.command), "inputs": inputs})
        if is_inherited:
            self.finish()
        return cause

    def finish(self) -> None:
        """Record the result, as made from the inputs that `begin` saw."""
        made = {name: file_digest(path) for name, path in visible_files(self.result).items()}
        self._write(read_manifest(self._record, _VERSION) | {"result": made})

    @property
    def _record(self) -> Path:
        return self.result.with_name(f".{self.result.name}.step")

    def _write(self, record: dict[str, Any]) -> None:
        write_json(self._record, record | {"format_version": _VERSION})

    def _cause(self, inputs: dict[str, str | None]) -> str | None:
        if not self.result.exists():
            return "it is not there yet"
        record = read_manifest(self._record, _VERSION) if self._record.exists() else {}
        if "result" not in record:
            return "there is no record of a step that finished it"
        if record["command"] != list(self.command):
            return "its command changed"
        for name in {**inputs, **record["inputs"]}:
            if inputs.get(name) is None or inputs[name] != record["inputs"].get(name):
                return f"{name} changed"
        for name, digest in record["result"].items():
            if not (path := self.result / name).is_file() or file_digest(path) != digest:
                return f"{path} changed"
        return None

    def _take_over_stamp(self, inputs: list[Path]) -> bool:
        """Tell whether the stamp of an earlier release, which has only a time, still holds.

        What is no newer than the stamp was written by its step, and so is ours to replace.
        """
        stamp = self._record.with_suffix(".done")
        if not stamp.is_file():
            return False
        done = stamp.stat().st_mtime
        has_no_checksums = self.result.is_file() or self.result.name == scores.FOLDER
        for path in visible_files(self.result).values() if has_no_checksums else ():
            if path.stat().st_mtime <= done:
                ownership.enter(path, path)
        is_same = stamp.read_text(errors="replace").rstrip("\n") == " ".join(self.command)
        stamp.unlink()
        return is_same and self.result.exists() and all(f.stat().st_mtime <= done for f in inputs)


def _model_files(model: Path) -> list[Path]:
    """A stock checkpoint's dictionaries and subwords lie beside it, or in its data-bin."""
    if (model / "config.json").is_file():
        return [model]
    from fairseq_ext.checkpoints.finding import find_checkpoint  # loads torch
    from fairseq_ext.checkpoints.reading import Checkpoint

    path = find_checkpoint(model)
    folders, patterns = (path.parent, Checkpoint(path).data_bin), ("*dict*", "*.model", "*code*")
    beside = {file for folder in folders for each in patterns for file in folder.glob(each)}
    return [path, *sorted(filter(Path.is_file, beside))]


def _hub_revision(name: str) -> str | None:
    """Return the commit that the name stands for now, or offline the one in the cache."""
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(name, "config.json")).parent.name
    except Exception:  # the step then runs, and says what is wrong
        return None
