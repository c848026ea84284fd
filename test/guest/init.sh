#!/bin/busybox sh
# The guest's first process: lays a throwaway layer over the host's files and makes that the root.
set -e
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

mkdir /host /scratch /new
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose host /host
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /new

mkdir -p /new/.job /new/.tmp /new/proc /new/sys /new/dev
mount -t 9p -o $options job /new/.job
mount -t tmpfs -o size=90% tmp /new/.tmp
index=0
while read -r folder; do
  mkdir -p "/new$folder"
  mount -t 9p -o $options share$index "/new$folder"
  index=$((index + 1))
done </new/.job/shares

mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t devpts pts /new/dev/pts
ln -s /proc/self/fd /new/dev/fd
ln -s fd/0 /new/dev/stdin
ln -s fd/1 /new/dev/stdout
ln -s fd/2 /new/dev/stderr
exec switch_root /new /bin/bash /.job/job.sh
