# Runs in the guest: creates rxe0, runs the command, records its status and powers off.
set -e
source /.job/settings

mkdir -p /lib/modules
mount --bind "$modules" /lib/modules
echo localhost >/proc/sys/kernel/hostname
ip link set lo up
[[ -e /sys/class/net/eth0 ]] || ip link add eth0 type dummy
ip address add "$address/24" dev eth0
ip link set eth0 mtu "$mtu" up
rdma link add rxe0 type rxe netdev eth0
chmod 666 /dev/infiniband/*
ulimit -l unlimited
ulimit -n 65536

# Tests that drop root must still reach Node and the clone. The host's own modes do not change.
for folder in "$directory" "$(dirname "$node")"; do
  while [[ $folder != / ]]; do
    mountpoint -q "$folder" || chmod o+rx "$folder"
    folder=$(dirname "$folder")
  done
done

cd "$directory"
mkfifo -m 666 /dev/output
cat /dev/output >/dev/vport*p1 &
relay=$!
status=0
: >/.job/started
"${command[@]}" </dev/null >/dev/output 2>&1 || status=$?
echo $status >/.job/status
# A leftover child may hold the pipe open.
timeout 5 tail -s 0.05 -f --pid=$relay /dev/null || true
busybox poweroff -f
