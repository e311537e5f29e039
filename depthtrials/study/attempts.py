"""Each attempt's own files, so that a worker that wakes late cannot overwrite its successor's."""

from pathlib import Path

from depthtrials.common.files import digest
from depthtrials.study.folder import Folder
from depthtrials.study.tables import Slot


class Attempt:
    def __init__(self, folder: Folder, label: str, slot: Slot) -> None:
        self.folder = folder.attempts / digest(label, slot.id)  # shared by the slot's attempts
        self.number = slot.attempts
        self.model = self._model(self.number)
        self.picture = self.folder / f"{self.number}" / "depth.png"
        self.checkpoint = self._checkpoint(self.number)

    def take_over(self) -> None:
        """Inherits the latest checkpoint, and removes any model that is still to be handed in."""
        self.picture.parent.mkdir(parents=True, exist_ok=True)
        for earlier in range(1, self.number):
            self._model(earlier).unlink(missing_ok=True)
        for earlier in reversed(range(1, self.number)):
            try:
                self._checkpoint(earlier).replace(self.checkpoint)
            except FileNotFoundError:
                continue
            return

    def discard(self) -> None:
        """Leaves the checkpoint, which a successor may yet want."""
        self.model.unlink(missing_ok=True)

    def _model(self, number: int) -> Path:
        return self.folder / f"{number}" / "model.safetensors"

    def _checkpoint(self, number: int) -> Path:
        return self.folder / f"{number}" / "checkpoint.safetensors"
