//! `readyline install` and `uninstall`, which print manifests and change nothing themselves.

mod manifests;
mod uninstall;

use std::{io::Write, process::ExitCode};

pub(crate) use self::{
    manifests::{Choice, object_path, objects},
    uninstall::Uninstall,
};

/// Print the manifests that install Readyline. It needs kubectl or kustomize, and no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    readyline install --image registry.example.com/readyline:0.1.0 --component nudge,labelled-namespaces | kubectl apply -f -\n  \
    readyline install --overlay dev --component observe > readyline.yaml")]
pub(crate) struct Install {
    #[command(flatten)]
    choice: Choice,
}

impl Install {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        self.choice.check_image()?;
        std::io::stdout().write_all(self.choice.render()?.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
