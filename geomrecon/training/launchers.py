"""Reconciles `run.devices` with the processes that torchrun, SLURM, LSF or MPI started."""

import os

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    LSFEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)


def select_cluster_environment(device_count: int) -> ClusterEnvironment:
    """The environment in which training has exactly `device_count` processes.

    Lightning's own choice takes the launcher's process count and ignores `devices`.
    """
    environment_type, process_count = _detect_launcher(device_count)
    if process_count == device_count:
        return environment_type()
    # With LOCAL_RANK set, Lightning waits for the other processes instead of starting them.
    if process_count == 1 and "LOCAL_RANK" not in os.environ:
        return LightningEnvironment()
    launcher = environment_type.__name__.removesuffix("Environment")
    raise ValueError(
        f"run.devices is {device_count}, but the launcher ({launcher}) has a world size of "
        f"{process_count}; make them equal, or start a single process without the launcher"
    )


def is_main_process(device_count: int) -> bool:
    """Whether this process has global rank 0, and so writes the run directory."""
    if device_count == 1:
        return True
    environment = select_cluster_environment(device_count)
    if isinstance(environment, LightningEnvironment):  # Its global rank is set only by `fit`.
        return environment.local_rank() == 0
    return environment.global_rank() == 0


def _detect_launcher(device_count: int) -> tuple[type[ClusterEnvironment], int]:
    """In Lightning's order of priority."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment, TorchElasticEnvironment().world_size()
    is_slurm_job = "SLURM_NTASKS" in os.environ and SLURMEnvironment.detect()
    # Without srun, a batch script is one process whatever SLURM_NTASKS says.
    is_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    if is_slurm_job and not is_batch_script and (task_count := int(os.environ["SLURM_NTASKS"])) > 1:
        if (node_count := int(os.environ.get("SLURM_NNODES", 1))) > 1:
            raise ValueError(f"run.devices must be on one node, but SLURM_NNODES is {node_count}")
        if task_count == device_count:  # Lightning requires it, and `--ntasks` does not set it.
            os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(task_count))
        return SLURMEnvironment, task_count
    if LSFEnvironment.detect():
        return LSFEnvironment, int(os.environ["JSM_NAMESPACE_SIZE"])
    if MPIEnvironment.detect():
        return MPIEnvironment, MPIEnvironment().world_size()
    if "LOCAL_RANK" in os.environ and device_count > 1:  # Started by rank 0, or by hand.
        return LightningEnvironment, int(os.environ.get("WORLD_SIZE", device_count))
    if is_slurm_job and os.environ["SLURM_NTASKS"] == "1":  # It requeues the job on SIGUSR1.
        return SLURMEnvironment, 1
    return LightningEnvironment, 1
