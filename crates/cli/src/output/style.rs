//! The colours of text for people.

use anstyle::{AnsiColor, Style};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const TRACKER: Style = AnsiColor::Green.on_default();
pub(crate) const KUBELET: Style = AnsiColor::Yellow.on_default();
pub(crate) const REFUSED: Style = AnsiColor::Red.on_default().bold();
