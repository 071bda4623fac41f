"""Runs the built program as a user would. ci/test says where it is."""

import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent


class Shardsim:
    def __init__(self, folder):
        self.binary = os.environ.get("SHARDSIM_BINARY", ROOT / "build/release/bin/shardsim")
        self.root = ROOT
        self.newest = "--target=deepspeed==0.20.4"
        self.examples = ROOT / "scenarios/examples"
        self.folder = folder

    def __call__(self, *arguments, **options):
        command = [self.binary, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)

    def report(self, *arguments, exit_code=0):
        result = self("run", "--json", *arguments)
        assert (result.returncode, result.stderr) == (exit_code, ""), result.stdout
        return json.loads(result.stdout)

    def outcome(self, command, *arguments, exit_code, **options):
        """The report, whatever an installation or a script has written to standard error."""
        result = self(command, "--json", *arguments, **options)
        assert result.returncode == exit_code, result.stdout + result.stderr
        return json.loads(result.stdout)

    def plan(self, *arguments):
        """Without the seconds that it takes to ask DeepSpeed about the configuration."""
        return self.outcome("plan", "--target=engine", *arguments, exit_code=0)

    def launch(self, source, *flags, dp=4, exit_code=0, **options):
        arguments = ["--dp", dp, *flags, self.script(source)]
        return self.outcome("launch", *arguments, exit_code=exit_code, **options)

    def launch_for_errors(self, source, *flags, **options):
        """For a script without a ZeRO-3 engine, whose values cannot be checked."""
        return self.launch(source, "--errors-only", *flags, **options)

    def script(self, source):
        """It may be a list of parts, each with an indentation of its own."""
        parts = [source] if isinstance(source, str) else source
        (self.folder / "train.py").write_text("".join(map(textwrap.dedent, parts)))
        return "train.py"

    def environment_of(self, release):
        """Its interpreter, and the folder that has DeepSpeed. It is installed if need be."""
        source = "import sys; from shardsim.releases import with_release as find\n"
        source += "print(*vars(find(sys.argv[1])).values(), sep='\\n')"
        base = (Path(self.binary).parents[1] / "python").read_text().strip()
        found = subprocess.check_output(
            [base, "-c", source, release], cwd=ROOT / "python", text=True
        )
        python, folder = found.splitlines()
        return python, Path(folder)

    def run_alone(self, release, script, *arguments):
        """With that release and its libraries, and nothing of ours."""
        python, folder = self.environment_of(release)
        options = {"cwd": self.folder, "env": os.environ | {"PYTHONPATH": str(folder)}}
        command = [python, script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def refusal(self, *arguments, **options):
        """The one line that bad input gets."""
        result = self(*arguments, **options)
        assert (result.returncode, result.stdout) == (2, "")
        (line,) = result.stderr.splitlines()
        return line.removeprefix("shardsim: ")

    def scenario(self, name="scenario.json", **keys):
        probe = {"kind": "probe", "layers": [{"name": "a", "params": {"w": [5], "s": []}}]}
        defaults = {"format": 1, "topology": {"dp": 4}, "model": probe, "program": [{"train": 2}]}
        (self.folder / name).write_text(json.dumps(defaults | keys, indent=1))
        return name


class Cluster:
    """Starts jobs on this machine, over shared memory and loopback, and finds their processes."""

    def __init__(self, shardsim, scratch, gpus):
        self.programs = Path(shardsim.binary).parent
        self.folder = shardsim.folder
        self.scratch = scratch
        self.gpus = gpus
        self.environment = os.environ | {"TMPDIR": str(scratch)}
        self.local_settings = {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
            "OMPI_MCA_oob_tcp_if_include": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "GTEST_COLOR": "no",
        }

    def program(self, name):
        if name.endswith(("_doubles", "_nccl", "_gpus")) and not (self.programs / name).exists():
            pytest.skip("this build lacks CUDA or NCCL")
        return self.programs / name

    def mpirun(self, *arguments):
        options = {"cwd": self.folder, "env": self.environment | self.local_settings}
        command = ["mpirun", "--bind-to", "none", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    def run(self, ranks, name, *arguments):
        return self.mpirun("-n", ranks, self.program(name), *arguments)

    def take_gpus(self, wanted, least=1):
        if self.gpus < least:
            pytest.skip("there is no GPU" if self.gpus == 0 else "it needs several GPUs")
        return min(wanted, self.gpus)

    def require_memory(self, size_bytes):
        free = int(re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())[1]) << 10
        limit = Path("/sys/fs/cgroup/memory.max")
        if limit.exists() and limit.read_text().strip().isdigit():
            free = min(free, int(limit.read_text()))
        if free < size_bytes:
            pytest.skip(f"it needs {size_bytes >> 30} GiB of memory")

    def survivors(self, *variables):
        """The live processes of this test, which are known by their TMPDIR."""
        marks = {f"TMPDIR={self.scratch}".encode(), *map(str.encode, variables)}
        found = []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if marks <= set(file.read_bytes().split(b"\0")):
                    found.append(int(file.parent.name))
        return found

    def process_of(self, rank):
        (process,) = self.survivors(f"OMPI_COMM_WORLD_RANK={rank}")
        return process


class Framework:
    """This interpreter's DeepSpeed, or else the newest that has been tested."""

    def __init__(self, shardsim):
        self.folder = shardsim.folder
        self.python, self.target = sys.executable, "--target=deepspeed"
        self.variables = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        if importlib.util.find_spec("deepspeed") is None:
            self.target = shardsim.newest
            self.python, folder = shardsim.environment_of(self.target.partition("==")[2])
            self.variables["PYTHONPATH"] = str(folder)
        # To build its operators, DeepSpeed looks for the ninja that was installed with it.
        self.variables["PATH"] = f"{os.path.dirname(self.python)}:{os.environ['PATH']}"

    def run(self, *arguments):
        """Without shardsim. Returns the output."""
        command = [self.python, *map(str, arguments)]
        options = {"cwd": self.folder, "env": os.environ | self.variables}
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout


def pytest_configure():
    # Under nohup, the programs that the tests hang up on would ignore the signal too.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--gpus", type=int, default=0, help="how many GPUs the tests may use")


@pytest.fixture
def cluster(shardsim, tmp_path_factory, request):
    return Cluster(shardsim, tmp_path_factory.mktemp("tmp"), request.config.getoption("--gpus"))


@pytest.fixture
def shardsim(tmp_path):
    return Shardsim(tmp_path)


@pytest.fixture
def framework(shardsim):
    return Framework(shardsim)


@pytest.fixture
def checkout(shardsim):
    """Of a release, as links to its files, with some lines added to its __init__.py."""

    def create(addition, version="0.19.5"):
        release = shardsim.environment_of(version)[1] / "deepspeed"
        package = shardsim.folder / "checkout/deepspeed"
        package.mkdir(parents=True)
        for entry in set(os.listdir(release)) - {"__init__.py", "__pycache__"}:
            (package / entry).symlink_to(release / entry)
        original = (release / "__init__.py").read_text()
        (package / "__init__.py").write_text(f"{original}\n{textwrap.dedent(addition)}")
        (package.parent / "version.txt").write_text(f"{version}+changed\n")
        return "--target=deepspeed@checkout"

    return create
