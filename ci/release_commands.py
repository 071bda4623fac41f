"""Runs the commands of one of the gate's stages, within its time and into its log."""

import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
QUIET_SECONDS = 30
GRACE_SECONDS = 10  # For mpirun to end its ranks.


class StageError(Exception):
    pass


class OutOfTimeError(StageError):
    pass


@dataclass
class Commands:
    log: Path
    deadline: float  # By time.monotonic.

    def run(self, *command: object, accepted: tuple[int, ...] = (0,)) -> str:
        """Returns its standard output."""
        words = [str(word) for word in command]
        seconds = max(self.deadline - time.monotonic(), 0.001)
        # This ends the command's children too, and does so even if the gate has been killed.
        bounded = ["timeout", f"--kill-after={GRACE_SECONDS}", f"{seconds:.3f}", *words]
        with self.log.open("a") as log:
            print("$", shlex.join(words), file=log, flush=True)
            with subprocess.Popen(
                bounded,
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                errors="replace",
            ) as process:
                try:
                    output = self._wait_for(process)
                finally:
                    process.terminate()
            log.write(output)
        if process.returncode in accepted:
            return output.strip()
        name = Path(words[0]).name
        if time.monotonic() >= self.deadline:
            raise OutOfTimeError(f"{name} did not end in time\n{self._ending(20)}")
        raise StageError(f"{name} exited with {process.returncode}\n{self._ending(20)}")

    def _wait_for(self, process: subprocess.Popen[str]) -> str:
        while True:
            try:
                return process.communicate(timeout=QUIET_SECONDS)[0]
            except subprocess.TimeoutExpired:
                left = self.deadline - time.monotonic()
                print(f"  {left:.0f} s left: {self._ending(1)[:200]}", flush=True)

    def _ending(self, lines: int) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-lines:])
