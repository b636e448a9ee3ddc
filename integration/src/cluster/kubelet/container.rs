//! A container as a local process, and what the kubelet has noticed of it so far.

use std::{
    fs::File,
    net::IpAddr,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use k8s_openapi::api::core::v1;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    process::{Child, Command},
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::Instant,
};

use super::{
    probe::{Prober, Target, Verdict},
    time::now,
};
use crate::process::binary;

pub(super) const IMAGE_PREFIX: &str = "local/";

pub(super) struct Container {
    spec: v1::Container,
    target: Target,
    probing: watch::Receiver<bool>,
    /// Tells the Pod's worker of a new verdict.
    wake: mpsc::UnboundedSender<()>,
    /// Launched since the last listing, and so not reported yet.
    unnoticed: Option<Instance>,
    current: Option<Instance>,
    /// The state of the instance before `current`.
    last_state: Value,
    restarts: u32,
}

/// One run of a container.
struct Instance {
    id: String,
    process: Child,
    launched: Instant,
    started_at: Value,
    terminated: Option<Value>,
    verdict: watch::Sender<Verdict>,
    nudge: Arc<Notify>,
    prober: Option<JoinSet<()>>,
}

pub(super) fn log_file(folder: &Path, container: &str) -> PathBuf {
    folder.join(format!("{container}.log"))
}

impl Container {
    pub(super) fn new(
        spec: v1::Container,
        ip: IpAddr,
        folder: PathBuf,
        probing: watch::Receiver<bool>,
        wake: mpsc::UnboundedSender<()>,
    ) -> Self {
        let target = Target { ip, ports: spec.ports.clone().unwrap_or_default(), folder };
        let last_state = json!({});
        Self {
            spec,
            target,
            probing,
            wake,
            unnoticed: None,
            current: None,
            last_state,
            restarts: 0,
        }
    }

    pub(super) fn launch(&mut self) {
        let mut command = self.command();
        self.unnoticed = Some(Instance {
            id: format!("containerd://{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)),
            process: command.spawn().unwrap_or_else(|e| panic!("cannot run {command:?}: {e}")),
            launched: Instant::now(),
            started_at: now(),
            terminated: None,
            verdict: watch::Sender::new(Verdict::initial(&self.spec)),
            nudge: Arc::default(),
            prober: None,
        });
    }

    fn command(&self) -> Command {
        let (spec, ip) = (&self.spec, self.target.ip.to_string());
        let words = spec.command.iter().chain(&spec.args).flatten();
        let mut words = words.map(|word| word.replace("$(POD_IP)", &ip));
        let mut command = match (&spec.command, &spec.image) {
            (None, Some(image)) => Command::new(binary(&image[IMAGE_PREFIX.len()..])),
            _ => Command::new(words.next().expect("a command has a program")),
        };
        let variables =
            spec.env.iter().flatten().filter_map(|v| Some((&v.name, v.value.as_ref()?)));
        command.args(words).envs(variables).env("POD_IP", &ip).current_dir(&self.target.folder);
        let log = File::create(log_file(&self.target.folder, &spec.name)).unwrap();
        command.stdin(Stdio::null()).stdout(log).kill_on_drop(true);
        command
    }

    /// Notices a start or an exit. An exit is reported for one listing before its restart is.
    pub(super) fn relist(&mut self, may_restart: bool) {
        if let Some(new) = self.unnoticed.take() {
            if let Some(old) = self.current.replace(new) {
                self.last_state = old.state();
                self.restarts += 1;
            }
        } else if self.current.as_mut().is_some_and(Instance::has_exited) && may_restart {
            self.launch();
        }
    }

    /// Acts on what has just been reported. A kubelet probes as soon as it has seen a container
    /// running. Returns whether this is that moment.
    pub(super) fn supervise(&mut self) -> bool {
        let Some(instance) = self.current.as_mut().filter(|i| i.terminated.is_none()) else {
            return false;
        };
        let is_new = instance.prober.is_none();
        if instance.verdict.borrow().must_restart {
            _ = instance.process.start_kill();
        }
        instance.prober.get_or_insert_with(|| {
            let prober = Prober {
                target: self.target.clone(),
                launched: instance.launched,
                probing: self.probing.clone(),
                verdict: instance.verdict.clone(),
                wake: self.wake.clone(),
                nudge: instance.nudge.clone(),
            };
            JoinSet::from_iter([prober.run(self.spec.clone())])
        });
        is_new
    }

    /// Has its readiness probe run at once, if it has started and is not ready.
    pub(super) fn nudge(&self) {
        let verdict = self.verdict();
        if let Some(instance) = self.running().filter(|_| verdict.started && !verdict.ready) {
            instance.nudge.notify_one();
        }
    }

    pub(super) fn signal(&self, signal: Signal) {
        // A process has an ID only until it has been waited for, so this is never another's.
        let ids = self.unnoticed.iter().chain(&self.current).filter_map(|i| i.process.id());
        for pid in ids.filter_map(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, signal).expect("the child is ours to signal");
        }
    }

    pub(super) fn has_run(&self) -> bool {
        self.current.is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.unnoticed.is_none() && self.running().is_none()
    }

    pub(super) fn has_succeeded(&self) -> bool {
        let terminated = self.current.as_ref().and_then(|instance| instance.terminated.as_ref());
        terminated.is_some_and(|terminated| terminated["exitCode"] == 0)
    }

    pub(super) fn verdict(&self) -> Verdict {
        self.running().map(|instance| *instance.verdict.borrow()).unwrap_or_default()
    }

    fn running(&self) -> Option<&Instance> {
        self.current.as_ref().filter(|instance| instance.terminated.is_none())
    }

    pub(super) fn status(&self) -> Value {
        let (verdict, instance) = (self.verdict(), self.current.as_ref());
        let waiting = || json!({"waiting": {"reason": "ContainerCreating"}});
        json!({
            "name": self.spec.name,
            "image": self.spec.image,
            "imageID": "",
            "containerID": instance.map(|instance| &instance.id),
            "state": instance.map_or_else(waiting, Instance::state),
            "lastState": self.last_state,
            "restartCount": self.restarts,
            "started": verdict.started,
            "ready": verdict.ready,
        })
    }
}

impl Instance {
    fn has_exited(&mut self) -> bool {
        let exit = self.process.try_wait().expect("a child can be waited for");
        if let (Some(exit), None) = (exit, &self.terminated) {
            self.prober = None;
            self.terminated = Some(json!({
                "exitCode": exit.code().or(exit.signal().map(|signal| 128 + signal)),
                "reason": if exit.success() { "Completed" } else { "Error" },
                "startedAt": self.started_at,
                "finishedAt": now(),
                "containerID": self.id,
            }));
        }
        exit.is_some()
    }

    fn state(&self) -> Value {
        match &self.terminated {
            Some(terminated) => json!({"terminated": terminated}),
            None => json!({"running": {"startedAt": self.started_at}}),
        }
    }
}
