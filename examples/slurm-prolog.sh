#!/bin/sh
# In slurm.conf: Prolog=/etc/slurm/slurm-prolog.sh
# When a prolog fails, Slurm drains the node and requeues the job. The bundle's matrix describes the whole node.
# Without persistence mode the check can take a minute. Run nvidia-persistenced, or set BatchStartTimeout=60.

PATH=${PATH:-/usr/local/bin}:/usr/bin:/bin
export PATH
# Slurm sets these to the job's share of the GPUs.
unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES

if ! verdict=$(python3 /usr/local/bin/envcheck.pyz health 2>&1); then
    # Without this, `sinfo -R` shows only "Prolog error".
    scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="envcheck: $verdict"
    exit 1
fi
