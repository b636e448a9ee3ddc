//! The flags of the EndpointSlice writer.

use std::num::NonZeroU32;

use readyline_proto::parse_namespace;

use crate::kubernetes::{LEASE_SECONDS, LeaseConfig};

/// The most that an Event's `reportingInstance` may have.
const MAX_HOLDER_BYTES: usize = 128;

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct SliceOptions {
    /// Write EndpointSlices for Services that have no selector and are annotated readyline.dev/workload
    #[arg(long, env = "READYLINE_ENDPOINT_SLICES", requires = "kubernetes")]
    pub(crate) endpoint_slices: bool,

    /// The most writes of EndpointSlices a second, over all Services
    #[arg(
        long,
        env = "READYLINE_SLICE_WRITES",
        value_name = "N",
        default_value = "50",
        requires = "endpoint_slices"
    )]
    pub(super) slice_writes: NonZeroU32,

    /// The namespace of the Lease that chooses the one writer [default: the tracker's own]
    #[arg(
        long,
        env = "READYLINE_LEASE_NAMESPACE",
        value_name = "NAME",
        value_parser = parse_namespace,
        requires = "endpoint_slices"
    )]
    lease_namespace: Option<String>,

    /// The name of that Lease
    #[arg(
        long,
        env = "READYLINE_LEASE_NAME",
        value_name = "NAME",
        default_value = "readyline-endpointslices",
        value_parser = parse_lease_name,
        requires = "endpoint_slices"
    )]
    lease_name: String,

    /// What this tracker calls itself in the Lease [default: $HOSTNAME]
    #[arg(
        long,
        env = "READYLINE_LEASE_HOLDER",
        value_name = "NAME",
        value_parser = parse_holder,
        requires = "endpoint_slices"
    )]
    lease_holder: Option<String>,

    /// How long after a writer's last renewal another may take over, from 2 to 3600
    #[arg(
        long,
        env = "READYLINE_LEASE_SECONDS",
        value_name = "N",
        default_value_t = 15,
        value_parser = clap::value_parser!(u16).range(LEASE_SECONDS),
        requires = "endpoint_slices"
    )]
    lease_seconds: u16,
}

impl SliceOptions {
    pub(super) fn lease(&self) -> LeaseConfig {
        LeaseConfig {
            namespace: self.lease_namespace.clone(),
            name: self.lease_name.clone(),
            holder: self.holder(),
            seconds: self.lease_seconds,
            duty: "writing EndpointSlices",
        }
    }

    fn holder(&self) -> String {
        let host = || parse_holder(&std::env::var("HOSTNAME").ok()?).ok();
        let process = || format!("tracker-{}", std::process::id());
        self.lease_holder.clone().or_else(host).unwrap_or_else(process)
    }
}

fn parse_lease_name(text: &str) -> Result<String, &'static str> {
    parse_namespace(text).map_err(
        |_| "expected 1 to 63 lowercase letters, digits or '-', with a letter or digit at each end",
    )
}

fn parse_holder(text: &str) -> Result<String, &'static str> {
    let fits = (1..=MAX_HOLDER_BYTES).contains(&text.len());
    (fits && text.bytes().all(|byte| byte.is_ascii_graphic()))
        .then(|| text.to_owned())
        .ok_or("expected 1 to 128 printable ASCII characters, without spaces")
}
