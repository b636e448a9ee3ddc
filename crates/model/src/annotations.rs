//! The annotations that Readyline reads or writes, and what their values mean.

/// What the keys of Readyline's own annotations start with.
pub const PREFIX: &str = "readyline.dev/";
/// On a Service: the workload whose backends go into its EndpointSlices.
pub const WORKLOAD: &str = crate::labels::WORKLOAD;
/// On a Pod: a list of its traffic ports. See [`crate::ports::read_annotation`].
pub const PORT: &str = "readyline.dev/port";
/// On a Pod: `on` or `off`. See [`is_early_routing_off`].
pub const EARLY_ROUTING: &str = "readyline.dev/early-routing";
/// On a Pod: `true` behind a mesh that Readyline does not recognise. See [`declares_mesh`].
pub const MESH: &str = "readyline.dev/mesh";
/// On a Pod: written by the tracker to make the kubelet run its readiness probes now.
pub const NUDGE: &str = "readyline.dev/nudge";
/// In a manifest: a list of diagnostic codes to silence.
pub const IGNORE: &str = "readyline.dev/ignore";
/// On a Pod: set by Istio in ambient mode. See [`crate::mesh::is_ambient`].
pub const ISTIO_AMBIENT_REDIRECTION: &str = "ambient.istio.io/redirection";

/// The values of [`EARLY_ROUTING`] that are not mistakes.
pub const EARLY_ROUTING_VALUES: [&str; 2] = ["on", "off"];
/// The values of [`MESH`] that are not mistakes.
pub const MESH_VALUES: [&str; 2] = ["true", "false"];

/// Reads [`EARLY_ROUTING`]. Any value but `on` counts as off: whoever wrote `false` or `no` did
/// not mean to be routed early.
pub fn is_early_routing_off(value: Option<&str>) -> bool {
    value.is_some_and(|value| value != "on")
}

/// Reads [`MESH`]. Any value but `false` counts as true, which trusts fewer probes.
pub fn declares_mesh(value: Option<&str>) -> bool {
    value.is_some_and(|value| value != "false")
}

/// The items of an annotation that holds a list, separated by commas or white space.
pub fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_value_is_read_the_safe_way() {
        assert!(!is_early_routing_off(None) && !is_early_routing_off(Some("on")));
        assert!(!declares_mesh(None) && !declares_mesh(Some("false")));
        for value in ["off", "true", "", "On", "False", "no"] {
            assert!(is_early_routing_off(Some(value)) && declares_mesh(Some(value)), "{value}");
        }
    }
}
