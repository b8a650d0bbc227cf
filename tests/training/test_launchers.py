import os

import pytest

from geomrecon.training.launchers import is_main_process, select_cluster_environment

SLURM = {"SLURM_NTASKS": "2", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "1", "SLURM_LOCALID": "1"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}
LSF = dict.fromkeys(["LSB_JOBID", "LSB_DJOB_RANKFILE", "JSM_NAMESPACE_LOCAL_RANK"], "0")


@pytest.mark.parametrize(
    ("variables", "is_external"),
    [
        ({}, False),
        (SLURM | {"SLURM_NTASKS": "1", "SLURM_NTASKS_PER_NODE": "1"}, False),
        (SLURM | {"ENVIRONMENT": "BATCH"}, False),
        (LSF | {"JSM_NAMESPACE_SIZE": "1"}, False),
        (SLURM, True),
        (SLURM | {"ENVIRONMENT": "BATCH", "SLURM_STEP_ID": "0"}, True),
        (SLURM | {"SLURM_NTASKS": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}, True),
        (SLURM | {"SLURM_NTASKS": "1"} | TORCHRUN, True),
    ],
)
def test_select_cluster_environment_gives_two_processes(monkeypatch, variables, is_external):
    """Each external launcher here has started this process as rank 1."""
    monkeypatch.setattr(os, "environ", dict(variables))
    environment = select_cluster_environment(2)
    environment.validate_settings(num_devices=2, num_nodes=1)
    assert environment.creates_processes_externally is is_external
    assert is_main_process(2) is not is_external


@pytest.mark.parametrize(
    ("variables", "device_count"),
    [
        (SLURM, 1),
        (SLURM, 4),
        (SLURM | {"SLURM_NNODES": "2"}, 2),
        (TORCHRUN, 1),
        (TORCHRUN | {"WORLD_SIZE": "1"}, 2),
        (LSF | {"JSM_NAMESPACE_SIZE": "4"}, 2),
        ({"LOCAL_RANK": "0", "WORLD_SIZE": "4"}, 2),
    ],
)
def test_select_cluster_environment_rejects_mismatch(monkeypatch, variables, device_count):
    monkeypatch.setattr(os, "environ", dict(variables))
    with pytest.raises(ValueError, match=r"run\.devices"):
        select_cluster_environment(device_count)
