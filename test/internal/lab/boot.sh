# PID 1 of a lab node, already in namespaces of its own.
# Arguments: the host name, the log folder, the cgroup version, then the folders to overlay.
set -eu
name=$1 logs=$2 cgroups=$3
shift 3

mount --make-rprivate /
mount -t proc proc /proc

# The node reads the machine's files, and writes none but its logs. A mount
# that another one hides cannot be changed here, nor reached.
awk '$2 !~ "^/(proc|sys|dev)(/|$)" { print $2 }' /proc/self/mounts | while read -r escaped; do
	dir=$(printf %b "$escaped")
	mount -o remount,bind,ro "$dir" || ! mountpoint -q "$dir"
done
for dir in /run /dev/shm /var/lib; do
	mount -t tmpfs -o mode=755 tmpfs "$dir"
done
# A socket takes calls even on a read-only mount, so a distribution's own folders are hidden.
for dir in /var/snap /home/kubernetes; do
	[ ! -d "$dir" ] || mount -t tmpfs -o mode=755 tmpfs "$dir"
done
mount --bind "$logs" /var/log
mount -o remount,bind,rw /var/log
mkdir -p -m 1777 /run/lab/tmp

# Overlays let the node change these folders while the machine's stay as they are.
for dir in "$@"; do
	layer=/run/lab/overlay$dir
	mkdir -p "$layer/upper" "$layer/work"
	mount -t overlay -o "lowerdir=$dir,upperdir=$layer/upper,workdir=$layer/work" overlay "$dir"
done
rm -rf /etc/cni /opt/cni /etc/containerd /etc/crio /etc/containers /etc/kubernetes /etc/k0s /etc/rancher /opt/kops \
	/etc/resolv.conf /etc/hosts
mkdir -p /etc/cni/net.d /opt/cni/bin /etc/containerd /etc/containers
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >/etc/containers/policy.json
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
echo "127.0.0.1 localhost $name" >/etc/hosts

mount -t sysfs sysfs /sys
if [ "$cgroups" = v2 ]; then
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	# A cgroup that hands controllers down may hold no process itself.
	mkdir /sys/fs/cgroup/init
	echo 0 >/sys/fs/cgroup/init/cgroup.procs
	read -r controllers </sys/fs/cgroup/cgroup.controllers || true
	for controller in $controllers; do
		echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
	done
else
	mount -t tmpfs tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers _; do
		dir=/sys/fs/cgroup/${controllers#name=}
		case $controllers in
		'') mkdir "${dir}unified" && mount -t cgroup2 cgroup2 "${dir}unified" ;;
		name=*) mkdir "$dir" && mount -t cgroup -o "none,$controllers" cgroup "$dir" ;;
		*) mkdir "$dir" && mount -t cgroup -o "$controllers" cgroup "$dir" ;;
		esac
	done </proc/self/cgroup
fi

# The runtime's network namespace mounts need shared propagation. These peer
# groups are new, so nothing reaches the machine.
mount --make-rshared /
echo "$name" >/proc/sys/kernel/hostname
ip link set lo up
echo ready

# The shell reaps orphans while it waits. Standard input closes when the test
# process ends, however it ends, and the kernel then ends the whole node.
cat >/dev/null
exit 0
