#!/bin/bash
# A one-node Slurm on loopback, from Debian's packages: apt-get install slurm-wlm munge
#
#   tests/slurm/one_node.sh start DIR    # as root; then export SLURM_CONF=DIR/slurm.conf
#   tests/slurm/one_node.sh stop DIR
#
# Its key, state and logs all lie in DIR, a short path with no spaces, so it leaves an installed Slurm alone.
# A job in the partition "urgent" pre-empts those in "main" at once, and those in "gentle" after 10 seconds.
set -euo pipefail

if [[ $# -ne 2 || ! $1 =~ ^(start|stop)$ || $2 =~ [[:space:]] ]]; then
    echo "Usage: $0 start|stop DIR" >&2
    exit 2
fi
home=$(realpath -m -- "$2")
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin

await() {
    for _ in $(seq 300); do
        "$@" && return
        sleep 0.1
    done
    echo "Gave up waiting for: $*. See the logs in $home." >&2
    return 1
}

is_idle() { [[ $(sinfo --noheader --partition=main --format=%t 2>/dev/null) == idle ]]; }
has_no_jobs() { [[ -z $(squeue --noheader) ]]; }
# The command line names DIR, which shows that the id has not passed to another process.
is_gone() { ! grep -qsaF -- "$home" "/proc/$1/cmdline"; }
is_running() { [[ -s $home/$1.pid ]] && ! is_gone "$(<"$home/$1.pid")"; }

start() {
    local host cores memory port=${SLURM_TEST_PORT:-16817}
    host=$(hostname -s)
    cores=$(nproc)
    memory=$(awk '/MemTotal/ { print int($2 / 1024 * 0.9) }' /proc/meminfo)
    # Slurm listens either on every address or on that of the host's name.
    if [[ $(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }') != 127.* ]]; then
        echo "$(hostname) is not a loopback address in /etc/hosts, so Slurm would be open to the network." >&2
        exit 1
    fi
    if is_running slurmctld; then
        echo "Slurm is already running in $home." >&2
        exit 1
    fi
    mkdir -p "$home/state" "$home/spool"
    cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=$host NodeAddr=127.0.0.1 CPUs=$cores RealMemory=$memory
PartitionName=main Nodes=ALL PriorityTier=1 Default=YES
PartitionName=gentle Nodes=ALL PriorityTier=1 GraceTime=10
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
CONF
    trap stop EXIT
    mungekey --create --force --keyfile="$home/munge.key"
    # --force, because munged otherwise refuses a socket under a private temporary folder.
    munged --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
        --pid-file="$home/munged.pid" --log-file="$home/munged.log" --seed-file="$home/munged.seed"
    slurmctld -c -f "$SLURM_CONF"
    slurmd -f "$SLURM_CONF"
    await is_idle
    trap - EXIT
    echo "export SLURM_CONF=$SLURM_CONF"
}

stop() {
    if is_running slurmctld; then
        scancel --me
        await has_no_jobs || true
    fi
    for daemon in slurmd slurmctld munged; do
        if is_running $daemon; then
            local pid
            pid=$(<"$home/$daemon.pid")
            kill "$pid"
            await is_gone "$pid"
        fi
    done
}

"$1"
