//! Boots the guest, and joins it to a control plane.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Node, Pod, ServiceAccount};
use kube::{Api, api::ListParams};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::{disk::disk_folder, image};
use crate::{
    cluster::{
        control_plane::ControlPlane,
        guest_network::{HOST, NODE, PODS, SERVICES},
        network::is_inside,
        running::Cluster,
    },
    process::{Process, run},
    wait::eventually_within,
};

/// How long to wait for the guest, which is many times slower than this machine.
pub const GUEST_TIMEOUT: Duration = Duration::from_secs(600);

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "local/pause:1"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
"#;

/// The emulated machine. It ends on drop, and its disk keeps no change.
#[derive(Debug)]
pub struct Guest {
    _emulator: Process,
    _given: TempDir,
    registered: Instant,
}

impl Cluster<Guest> {
    /// Starts a cluster whose node has [`image::BUSYBOX`] and the images in these archives, and waits
    /// until it can run Pods. That takes a minute or two.
    ///
    /// With more than one of `cpus` the guest is faster, but under QEMU 7.2 its kernel now and then
    /// locks up as it starts. So whatever must be reliable asks for one.
    pub async fn with_real_node(archives: &[&Path], cpus: u8) -> Self {
        assert!(is_inside(), "a real node needs a network namespace of its own");
        for line in [
            "tuntap add tap0 mode tap".to_owned(),
            format!("address add {HOST}/24 dev tap0"),
            "link set tap0 up".to_owned(),
            format!("route add {PODS} via {NODE}"),
            format!("route add {SERVICES} via {NODE}"),
        ] {
            run(Command::new("ip").args(line.split(' '))).await.ok();
        }
        let control_plane = ControlPlane::start_for_real_node().await;
        let (client, given) = (control_plane.client().await, tempfile::tempdir().unwrap());
        write_second_disk(given.path(), &control_plane, archives).await;
        let emulator = Process::spawn(emulator(given.path()).args(["-smp", &cpus.to_string()]));

        let (nodes, mut registered) = (Api::<Node>::all(client.clone()), None);
        let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
        eventually_within(GUEST_TIMEOUT, "the node can run Pods", async || {
            let Some(node) = nodes.get_opt("node").await.unwrap() else { return false };
            registered.get_or_insert_with(Instant::now);
            let is_tainted = node.spec.is_some_and(|spec| spec.taints.is_some());
            !is_tainted && accounts.get_opt("default").await.unwrap().is_some()
        })
        .await;
        let registered = registered.expect("it was seen");
        Self {
            kubelet: Guest { _emulator: emulator, _given: given, registered },
            control_plane,
            client,
        }
    }

    /// Until it is older than a probe's period, a kubelet starts that probe at a random time, and
    /// heeds no nudge meanwhile.
    pub async fn wait_until_older_than(&self, period_seconds: u32) {
        let age = Duration::from_secs(period_seconds.into());
        tokio::time::sleep(age.saturating_sub(self.kubelet.registered.elapsed())).await;
    }

    /// Waits until a Pod of `namespace` that matches `selector` meets `condition`, and returns it.
    pub async fn pod_when(
        &self,
        namespace: &str,
        selector: &str,
        condition: impl Fn(&Pod) -> bool,
    ) -> Pod {
        let (pods, mut found) = (Api::<Pod>::namespaced(self.client.clone(), namespace), None);
        eventually_within(
            GUEST_TIMEOUT,
            &format!("the Pod {selector} is as expected"),
            async || {
                let listed = pods.list(&ListParams::default().labels(selector)).await.unwrap();
                found = listed.into_iter().find(&condition);
                found.is_some()
            },
        )
        .await;
        found.expect("it was just found")
    }
}

/// All that differs from one run to the next: the guest's init, settings and images.
async fn write_second_disk(scratch: &Path, control_plane: &ControlPlane, archives: &[&Path]) {
    let files = scratch.join("files");
    fs::create_dir(&files).unwrap();
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [HOST],
        "clusterDomain": "cluster.local",
        // For `kubectl exec`. Nothing outside the network namespace can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cpuCFSQuota": false,
        "evictionHard": {"memory.available": "10Mi"},
        // There is no registry to pull an image from again.
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
    });
    let bridge = json!({
        "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
        "ipam": {"type": "host-local", "subnet": PODS},
    });
    for (name, text) in [
        ("init", include_str!("../../../node/init").to_owned()),
        ("addresses", format!("HOST={HOST} NODE={NODE} PODS={PODS}\n")),
        ("containerd.toml", CONTAINERD.to_owned()),
        ("kubelet.json", kubelet.to_string()),
        ("kubeconfig", control_plane.portable_kubeconfig().to_string()),
        (
            "pods.conflist",
            json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}).to_string(),
        ),
    ] {
        fs::write(files.join(name), text).unwrap();
    }
    image::write_basic_images(&files).await;
    for (index, archive) in archives.iter().enumerate() {
        fs::copy(archive, files.join(format!("{index}.tar"))).expect("the archive can be read");
    }
    let mut format = Command::new("mke2fs");
    format.args(["-q", "-t", "ext4", "-d", "files", "given.img", "1G"]);
    run(format.current_dir(scratch)).await.ok();
}

fn emulator(scratch: &Path) -> Command {
    let (mut qemu, disk) = (Command::new("qemu-system-x86_64"), disk_folder());
    let machine = "-accel tcg -cpu qemu64 -m 3072 -no-reboot -display none -monitor none \
                   -serial file:/dev/stderr -device virtio-rng-pci \
                   -nic tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci \
                   -kernel kernel -initrd initrd -drive file=disk.img,format=raw,if=virtio,snapshot=on";
    qemu.args(machine.split_whitespace()).current_dir(disk);
    qemu.arg("-drive").arg(format!("file={}/given.img,format=raw,if=virtio", scratch.display()));
    qemu.arg("-append");
    qemu.arg(
        "root=/dev/vda rw init=/sbin/node-init console=ttyS0 quiet net.ifnames=0 mitigations=off",
    );
    qemu
}
