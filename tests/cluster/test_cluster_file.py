import json
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import dask
import pytest
from typer.testing import CliRunner

from distfrag import InputError
from distfrag._cli.app import app
from distfrag._runtime.clusters.cluster_file import read_cluster_file

pytestmark = pytest.mark.skipif(find_spec("dask_jobqueue") is None, reason="install the extra 'cluster'")

DEPLOY = Path(__file__).parents[2] / "deploy"
SIZE = "cores: 4\nmemory: 8GB\nprocesses: 2\n"
OPTIONS = (
    SIZE + "jobs: 3\nwalltime: 1:30:00\naccount: 0123\nqueue: no\njob-extra-directives:\n  - --qos=long\n"
)
PLAIN = "kind: slurm\n" + OPTIONS
DOUBLING = ", ".join(f"&a{level + 1} [*a{level}, *a{level}]" for level in range(50))


def indented(text, spaces):
    return "".join(" " * spaces + line for line in text.splitlines(keepends=True))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cluster_file(tmp_path / "c.yaml")

    return read


def worker_option(spec, name):
    words = shlex.split(spec.job_script().splitlines()[-1])
    assert words.count(name) == 1
    return words[words.index(name) + 1]


FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "cp1252": ("# Zoë\u2019s cluster\n" + PLAIN).encode("cp1252"),
    "markers": f"---\n{PLAIN}...\n---\n",
    "no-break spaces": PLAIN.replace(" ", "\xa0"),
    "indented": indented(PLAIN, 4),
    "underscores": PLAIN.replace("job-extra-directives", "job_extra_directives"),
    "old names": PLAIN.replace("job-extra-directives", "job-extra").replace("account", "project"),
    "capitals": PLAIN.replace("kind: slurm", "Kind: SLURM"),
    "quoted": PLAIN.replace("1:30:00", "'01:30:00'").replace("cores: 4", 'cores: "4"'),
    "units": PLAIN.replace("1:30:00", "90 mins").replace("8GB", "8 gb"),
    "one directive": PLAIN.replace("\n  - --qos", " --qos"),
    "block": PLAIN.replace("\n  - --qos", " |\n  --qos"),
    "empty values": PLAIN + "interface:\npython: null\nlocal-directory: ~\n",
    "section": "slurm:\n" + indented(OPTIONS, 2),
    "dask's layout": "jobqueue:\n  pbs:\n    cores: null\n  lsf:\n  slurm:\n    extra: null\n"
    + indented(OPTIONS, 4),
    "two sections": "kind: slurm\njobqueue:\n  pbs: {cores: 9}\n  slurm:\n" + indented(OPTIONS, 4),
    "anchors": "kind: slurm\njobqueue:\n  pbs: &all\n" + indented(OPTIONS, 4) + "  slurm: {<<: *all}",
    "json": json.dumps(
        {"kind": "slurm", "cores": 4, "memory": "8GB", "processes": 2, "jobs": 3, "walltime": 90}
        | {"account": "0123", "queue": "no", "job_extra_directives": ["--qos=long"]}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_means_the_same(read, form):
    spec = read(FORMS[form])
    assert (spec.jobs, spec.worker_size) == (3, (2, 4 * 10**9))
    wanted = ["-t 01:30:00", "-A 0123", "-p no", "--qos=long", "--cpus-per-task=4", "--mem=8G"]
    assert {f"#SBATCH {line}" for line in wanted} <= set(spec.job_script().splitlines())


@pytest.mark.parametrize(
    ("kind", "walltime", "directive", "seconds"),
    [
        ("slurm", "45", "#SBATCH -t 00:45:00", 2700),
        ("slurm", "10:30", "#SBATCH -t 00:10:30", 630),
        ("slurm", "2-12", "#SBATCH -t 60:00:00", 216_000),
        ("slurm", "1-00:30", "#SBATCH -t 24:30:00", 88_200),
        ("pbs", "3600", "#PBS -l walltime=01:00:00", 3600),
        ("pbs", "12:00:00", "#PBS -l walltime=12:00:00", 43_200),
        ("sge", "2h", "#$ -l h_rt=02:00:00", 7200),
        ("lsf", "10:30", "#BSUB -W 10:30", 37_800),
        ("lsf", "01:30:00", "#BSUB -W 01:30", 5400),
    ],
)
def test_workers_leave_shortly_before_the_walltime(read, kind, walltime, directive, seconds):
    spec = read(f"kind: {kind}\nwalltime: {walltime}\n{SIZE}")
    assert directive in spec.job_script().splitlines()
    lifetime, stagger = (int(worker_option(spec, name)[:-1]) for name in ("--lifetime", "--lifetime-stagger"))
    assert seconds - 600 < lifetime - stagger < lifetime + stagger < seconds - 60


def test_a_lifetime_of_the_user_is_kept(read):
    assert worker_option(read(PLAIN + "worker-extra-args: [--lifetime, 20m]"), "--lifetime") == "20m"
    assert "--lifetime" not in read(f"kind: slurm\nwalltime: UNLIMITED\n{SIZE}").job_script()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("/scratch/my files", "/scratch/my files"),
        ("$HOME/my files", "/home/a b/my files"),
        ("~/my files", "/home/a b/my files"),
        ('"/scratch/my files"', "/scratch/my files"),
        (r"/scratch/my\ files", "/scratch/my files"),
        ("""/Zoë's "best" (a&b); #1*""", """/Zoë's "best" (a&b); #1*"""),
        ("$HOME", "/home/a b"),
    ],
)
def test_a_path_reaches_the_worker_as_one_word(read, tmp_path, monkeypatch, written, meant):
    monkeypatch.chdir(tmp_path)
    python = tmp_path / "my python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    python.chmod(0o755)
    spec = read(PLAIN + f"local-directory: {json.dumps(written)}\npython: {python}\nlog-directory: my logs")
    script = {"input": spec.job_script(), "text": True, "env": {"HOME": "/home/a b"}}
    words = subprocess.check_output(["/bin/bash"], **script).splitlines()
    assert words[words.index("--local-directory") + 1] == meant
    assert f"--tls-key={tmp_path}/my logs/KEY.pem" in words


@pytest.mark.parametrize(
    ("kind", "name", "log"),
    [
        ("slurm", "-J", "my logs/my_job_1_2-%J.err"),
        ("pbs", "-N", "my logs/"),
        ("sge", "-N", "my logs/"),
        ("lsf", "-J", "my logs/distfrag-0-%J.err"),
    ],
)
def test_a_directive_gets_its_value_as_one_word(read, kind, name, log):
    script = read(f"kind: {kind}\n{SIZE}job-name: my job 1/2\nlog-directory: my logs").job_script()
    directives = [shlex.split(line)[1:] for line in script.splitlines()]
    assert [name, "my job 1/2"] in directives
    assert ["-e", log] in directives


def test_python_may_be_a_command(read):
    assert (
        "\napptainer exec image.sif python -m "
        in read(PLAIN + "python: apptainer exec image.sif python").job_script()
    )


@pytest.mark.parametrize(
    ("line", "secure", "warned"),
    [
        ("", True, False),
        ("protocol: tls://", True, False),
        ("security: false", False, False),
        ("protocol: tcp://", False, True),
        ("scheduler-options: {contact-address: 'tcp://gateway:8786'}", False, True),
    ],
)
def test_tls_is_on_unless_the_file_says_otherwise(read, caplog, line, secure, warned):
    assert ("--tls-key" in read(PLAIN + line).job_script()) == secure
    assert ("has no TLS" in caplog.text) == warned


def test_the_sites_dask_configuration_fills_the_gaps(read):
    with dask.config.set(
        {"jobqueue.slurm": {**dask.config.get("jobqueue.slurm"), "cores": 6, "queue": "big"}}
    ):
        script = read("kind: slurm\nmemory: 8GB").job_script()
    assert "-p big" in script
    assert "--cpus-per-task=6" in script


def test_other_sections_of_a_dask_configuration_are_not_dropped_silently(read, caplog):
    read("distributed:\n  worker: {daemon: false}\n" + FORMS["dask's layout"])
    assert "`distributed` is not read" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not one YAML mapping"),
        ("- slurm", "not one YAML mapping"),
        (b"\x89PNG\r\n\x1a\n\0\0", "character 7 is a control code"),
        (b"kind: \x81", "is not text in UTF-8"),
        pytest.param("# " * 10**5, "larger than 100 kB", id="large"),
        pytest.param("queue: " + "[" * 5000 + "]" * 5000, "nested too deeply", id="deep lists"),
        pytest.param("{a: " * 5000 + "}" * 5000, "nested too deeply", id="deep mappings"),
        pytest.param("queue:\n" + "- " * 5000 + "a", "nested too deeply", id="deep blocks"),
        pytest.param(PLAIN + f"python: [&a0 [], {DOUBLING}]", "python must be one line", id="aliases"),
        (PLAIN + "python: &itself [*itself]", "line 11: .*recursive"),
        (PLAIN + "? [a]\n: b", "line 11: expected a scalar"),
        (PLAIN + "security: true\nprotocol: tcp", "security needs the protocol tls"),
        (PLAIN + "scheduler-options: {port: high}", "port must be a port's number"),
        (PLAIN + "worker-extra-args: [--lifetime, 3x]", "lifetime must be a time"),
        (OPTIONS, "add `kind:`"),
        ("slurm: {cores: 1}\npbs: {cores: 1}", "add `kind:`"),
        ("kind: condor\n" + OPTIONS, "kind must be slurm, pbs, sge or lsf"),
        ("kind: pbs\nslurm: {cores: 1}", "options are under slurm"),
        (PLAIN + "wall-time: 1h", "unknown key wall-time; did you mean walltime"),
        (PLAIN + "partition: gpu", "did you mean queue"),
        (PLAIN + "zzz: 1", "the keys are account, cores"),
        (PLAIN + "scheduler-options: {interfce: lo}", "did you mean interface"),
        (PLAIN + "scheduler-options: {interface: lo, host: 127.0.0.1}", "both host and interface"),
        (PLAIN + "cores: 8", "line 11: cores is set twice"),
        (PLAIN + "job_extra_directives: []", "set twice"),
        (PLAIN + "job-extra: [--exclusive]", "set twice"),
        (PLAIN.replace("  - ", "\t- "), "line 10: a tab"),
        (PLAIN.replace("8GB", "8"), "memory must be a size with a unit"),
        (PLAIN.replace("8GB", "1,5GB"), "memory must be a size with a unit"),
        (PLAIN.replace("8GB", "200MB"), "but gets 100 MB"),
        (PLAIN.replace("memory: 8GB\n", ""), "does not give each job's memory"),
        (PLAIN.replace("jobs: 3", "jobs: 0"), "jobs must be a whole number"),
        (PLAIN.replace("cores: 4", "cores: 2.5"), "cores must be a whole number"),
        (PLAIN.replace("cores: 4", "cores: 1"), "lower processes"),
        (PLAIN.replace("1:30:00", "soon"), "walltime must be a time"),
        (PLAIN.replace("queue: no", "queue: \u201cgpu\u201d"), "in plain quotes"),
        (PLAIN + "timeout: 10:00", "timeout must be a time"),
        (PLAIN + "job-script-prologue:\n  - echo node: $HOSTNAME", "quote any that holds a colon"),
        (PLAIN + "log-directory: $NOT_SET/logs", "holds an unset variable"),
        (PLAIN + "python: !!python/name:os.getcwd", "line 11: could not determine a constructor"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_it(read, content, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content)
    assert "c.yaml" in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "directive"),
    [
        ("slurm", "#SBATCH --cpus-per-task=16"),
        ("pbs", "#PBS -l select=1:ncpus=16:mem=30GB"),
        ("sge", "#$ -pe smp 16"),
        ("lsf", "#BSUB -n 16"),
        ("trial-slurm", "#SBATCH --cpus-per-task=1"),
    ],
)
def test_the_dry_run_prints_each_example_and_leaves_nothing(name, directive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = CliRunner().invoke(app, ["cluster", str(DEPLOY / f"{name}.yaml")]).stdout
    summary = json.loads(CliRunner().invoke(app, ["cluster", str(DEPLOY / f"{name}.yaml"), "--json"]).stdout)
    assert summary["job_script"] == script
    assert directive in script.splitlines()
    assert "distfrag-logs/" in script
    assert f"{shlex.quote(sys.executable)} -m distributed.cli.dask_worker" in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "directive"),
    [
        ("slurm", "#SBATCH --gres=gpu:2"),
        ("pbs", ":ngpus=2"),
        ("sge", "#$ -l gpu=2"),
        ("lsf", '#BSUB -gpu "num=2"'),
    ],
)
def test_a_job_asks_for_cards_and_has_a_worker_for_each(kind, directive, tmp_path):
    (file := tmp_path / "c.yaml").write_text(f"kind: {kind}\ncores: 16\nmemory: 32GB\ngpus: 2\n")
    script = read_cluster_file(file).job_script()
    assert f"{directive}\n" in script
    assert "--nworkers 2 " in script
    file.write_text(file.read_text() + "processes: 4\n")
    with pytest.raises(InputError, match="each worker takes one card"):
        read_cluster_file(file)
