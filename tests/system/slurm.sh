#!/usr/bin/env bash
# Starts a one-node Slurm on loopback, runs a dataset through it in three ways (the job array, and
# Nipype's SLURM and SLURMGraph plugins), and checks that each equals a single run.
#
#   sudo PATH="$PWD/.venv/bin:$PATH" tests/system/slurm.sh BIDS_DIR [OPTION...]
#
# It needs Debian's slurm-wlm and munge. Everything that it starts or writes is gone when it ends.
set -euo pipefail

repository=$(realpath "$(dirname "$0")/../..")
bids_dir=$(realpath "${1:?usage: slurm.sh BIDS_DIR [OPTION...]}")
shift
folder=$(mktemp -d)
chmod 755 "$folder"
cd "$folder"
trap 'scancel --user root || true; jobs -p | xargs -r kill; wait; rm -rf "$folder"' EXIT

export SLURM_CONF=$folder/slurm.conf
cat > "$SLURM_CONF" <<CONFIG
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=all Nodes=ALL Default=YES State=UP
CONFIG

wait_until() {
    for _ in $(seq "$1"); do
        eval "$2" && return
        sleep 1
    done
    echo "Timed out: $2" >&2
    tail ./*.log >&2
    return 1
}
wait_for_jobs() { wait_until 1800 '[[ -z $(squeue --noheader) ]]'; }

mungekey --create --keyfile munge.key
munged --foreground --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
    --pid-file "$folder/munge.pid" --seed-file "$folder/munge.seed" &> munge.log &
wait_until 10 '[[ -S munge.socket ]]'
mkdir state spool
slurmctld -D &> slurmctld.log &
slurmd -D -N localhost &> slurmd.log &
wait_until 60 '[[ $(sinfo --noheader --format %T) == idle ]]'

bidsqc "$bids_dir" single participant group "$@"

"$repository/deploy/slurm/submit.sh" "$bids_dir" array 3 "$@"
wait_for_jobs

bidsqc "$bids_dir" plugin participant group --use-plugin "$repository/deploy/slurm/plugin.yml" "$@"

sed 's/^plugin: SLURM/&Graph/' "$repository/deploy/slurm/plugin.yml" > graph.yml
bidsqc "$bids_dir" graph participant --use-plugin graph.yml "$@"
wait_for_jobs
bidsqc "$bids_dir" graph group "$@"

for way in array plugin graph; do
    diff --recursive --brief single "$way"
    echo "$way: every file equals the single run's."
done
echo "The Slurm check passed."
