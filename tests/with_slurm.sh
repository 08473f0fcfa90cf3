#!/usr/bin/env bash
# Runs a command beside a one-node Slurm of its own, on loopback:
#   tests/with_slurm.sh .venv/bin/pytest -m acceptance -k slurm
# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF="$state/slurm.conf" BERT_JAX_TEST_SLURM=1
daemons=()
stop() {
    scancel --partition=main 2>/dev/null || true
    for _ in $(seq 20); do [ -z "$(squeue --noheader 2>/dev/null)" ] && break; sleep 1; done
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$state"
}
trap stop EXIT

port=$((10000 + $$ % 5000 * 2))
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
KillWait=10
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:toy:1
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
echo "Name=gpu Type=toy File=/dev/null" > "$state/gres.conf"

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --seed-file "$state/munged.seed" > "$state/munged.log" 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S "$state/munge.socket" ] && break; sleep 0.1; done
mkdir "$state/controller" "$state/node"
slurmctld -D > "$state/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D -N localhost > "$state/slurmd.log" 2>&1 &
daemons+=($!)

for _ in $(seq 30); do
    if [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 1
done
tail -n 20 "$state"/*.log >&2
echo "Slurm did not start." >&2
exit 1
