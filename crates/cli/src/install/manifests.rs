//! Builds the embedded copy of `deploy/` with the user's own Kustomize, so that the result is what
//! a checkout gives.

use std::{fs, path::PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{ValueEnum, builder::PossibleValuesParser};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

use crate::{
    cluster::{resource_path, text},
    planning::run_kustomize,
};

/// Components that set the same flag, with which a tracker would not start.
const ALTERNATIVES: [&[&str]; 2] = [
    &["labelled-namespaces", "all-pods"],
    &["observe-lost-nodes", "withdraw-lost-nodes", "mark-lost-nodes"],
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
enum Overlay {
    /// Two trackers, and SQLite on a volume of the default storage class
    #[default]
    Base,
    /// For kind and the like: one tracker, no volume, and an image that is already on the nodes
    Dev,
    /// Replicas, PostgreSQL, TLS and roles. It needs four Secrets
    Production,
}

/// Which manifests are meant.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub(crate) struct Choice {
    /// The image, with its tag or digest [default for the dev overlay: readyline:dev]
    #[arg(long, value_name = "IMAGE", value_parser = Image::parse)]
    image: Option<Image>,

    /// What to add to the overlay
    #[arg(
        long = "component",
        alias = "components",
        value_name = "NAME",
        value_delimiter = ',',
        value_parser = PossibleValuesParser::new(readyline_deploy::components())
    )]
    components: Vec<String>,

    /// What to start from
    #[arg(long, value_name = "NAME", value_enum, default_value_t)]
    overlay: Overlay,

    /// For the production overlay: a roles file to use in place of its own
    #[arg(long, value_name = "FILE")]
    roles: Option<PathBuf>,
}

/// An entry of Kustomize's `images`.
#[derive(Clone, Debug, PartialEq)]
struct Image(Value);

impl Image {
    fn parse(reference: &str) -> Result<Self, &'static str> {
        let expected =
            "expected NAME:TAG or NAME@DIGEST, as in registry.example.com/readyline:0.1.0";
        let (rest, digest) = reference.split_once('@').unwrap_or((reference, ""));
        // A colon before the last slash is a registry's port.
        let (name, tag) =
            rest.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((rest, ""));
        let is_plain =
            reference.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-/:@[]".contains(&b));
        if !is_plain
            || name.is_empty()
            || name.contains("//")
            || (tag.is_empty() && digest.is_empty())
        {
            return Err(expected);
        }
        Ok(Self(json!({"name": "readyline", "newName": name, "newTag": tag, "digest": digest})))
    }
}

impl Choice {
    /// Choices that between them have every object that any installation can have.
    pub(super) fn all() -> [Self; 2] {
        let components: Vec<String> = readyline_deploy::components().map(str::to_owned).collect();
        [Overlay::Base, Overlay::Production].map(|overlay| Self {
            overlay,
            components: components.clone(),
            ..Self::default()
        })
    }

    pub(super) fn of_component(name: &str) -> Self {
        Self { components: vec![name.to_owned()], ..Self::default() }
    }

    /// Such a choice is no whole `install` line, and reads as if only those components were meant.
    pub(super) fn names_only_components(&self) -> bool {
        !self.components.is_empty() && self.image.is_none() && self.overlay == Overlay::Base
    }

    /// The manifests' own image, `readyline`, would be pulled from a registry that is not ours.
    pub(super) fn check_image(&self) -> anyhow::Result<()> {
        ensure!(
            self.image.is_some() || self.overlay == Overlay::Dev,
            "name the image with --image, or use --overlay dev with a local readyline:dev"
        );
        Ok(())
    }

    pub(crate) fn render(&self) -> anyhow::Result<String> {
        for alternatives in ALTERNATIVES {
            let chosen: Vec<&str> =
                alternatives.iter().copied().filter(|name| self.has(name)).collect();
            if chosen.len() > 1 {
                bail!("choose one of the components {}", chosen.join(" and "));
            }
        }
        self.render_unchecked()
    }

    pub(super) fn render_unchecked(&self) -> anyhow::Result<String> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let (root, top) = (scratch.path(), scratch.path().join("chosen"));
        readyline_deploy::extract(root)
            .and_then(|()| fs::create_dir(&top))
            .context("cannot write to a temporary folder")?;
        if let Some(roles) = &self.roles {
            ensure!(self.overlay == Overlay::Production, "--roles needs --overlay production");
            readyline_serve::check_roles(roles)?;
            fs::copy(roles, root.join("overlays/production/roles.yaml"))?;
        }
        let overlay = match self.overlay {
            Overlay::Base => "../base",
            Overlay::Dev => "../overlays/dev",
            Overlay::Production => "../overlays/production",
        };
        // In one order, so that the order of the flags cannot cause a rollout.
        let components = readyline_deploy::components().filter(|name| self.has(name));
        let kustomization = json!({
            "resources": [overlay],
            "components": Value::from_iter(components.map(|name| format!("../components/{name}"))),
            "images": Value::from_iter(self.image.iter().map(|image| image.0.clone())),
        });
        fs::write(top.join("kustomization.yaml"), kustomization.to_string())?;
        Ok(String::from_utf8(run_kustomize(&top, "Readyline's manifests".as_ref())?)?)
    }

    fn has(&self, component: &str) -> bool {
        self.components.iter().any(|name| name == component)
    }
}

/// The objects in Kustomize's output, each with its text.
pub(crate) fn objects(manifests: &str) -> anyhow::Result<Vec<(Value, &str)>> {
    let documents = manifests.split("\n---\n").map(str::trim_end);
    documents.map(|document| Ok((serde_saphyr::from_str(document)?, document))).collect()
}

/// The resource of `object`, and the API server's path of that resource in its namespace.
pub(crate) fn object_path(object: &Value) -> (ApiResource, String) {
    let api_version = text(object, "/apiVersion");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text(object, "/kind")));
    let path = resource_path(group, version, &resource.plural, text(object, "/metadata/namespace"));
    (resource, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_needs_a_tag_or_a_digest() {
        let parts = |text| {
            Image::parse(text)
                .map(|it| ["newName", "newTag", "digest"].map(|key| it.0[key].clone()))
        };
        assert_eq!(parts("host:5000/r:1").unwrap(), ["host:5000/r", "1", ""]);
        assert_eq!(parts("host:5000/r@sha256:ab").unwrap(), ["host:5000/r", "", "sha256:ab"]);
        for bad in ["", "r", "host:5000/r", "r:", ":1", "r:1\n", "https://host/r:1"] {
            assert!(parts(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn every_alternative_is_a_component() {
        let components: Vec<&str> = readyline_deploy::components().collect();
        assert!(ALTERNATIVES.concat().iter().all(|name| components.contains(name)));
    }
}
