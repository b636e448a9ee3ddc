//! How a caller proved its identity. An open stream keeps this, so that it can be checked again.

use std::time::SystemTime;

use super::review::Token;

pub(super) enum Proof {
    Certificate,
    /// With when its stream should call again and show the next token. A token that is first shown
    /// once the last has expired could not be reviewed if the API server were down just then.
    Token(Token, Option<SystemTime>),
}
