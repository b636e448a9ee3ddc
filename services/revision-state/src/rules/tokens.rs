//! Places that a caller holds between calls: in a list, and in the history.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{names::Scope, refusal::Refusal};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;

/// One change in one history. Another store, or a restored one, has another nonce there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) sequence: i64,
    pub(crate) nonce: i64,
}

impl Position {
    pub(crate) fn token(self) -> String {
        format!("{:016x}{:016x}", self.sequence, self.nonce)
    }

    /// Reads a `resume_token`. An empty one names no position.
    pub(crate) fn from_token(token: &str) -> Result<Option<Self>, Refusal> {
        if token.is_empty() {
            return Ok(None);
        }
        let number = |digits| u64::from_str_radix(digits, 16).ok().map(u64::cast_signed);
        let position = token.split_at_checked(16).filter(|_| token.len() == 32).and_then(
            |(sequence, nonce)| Some(Self { sequence: number(sequence)?, nonce: number(nonce)? }),
        );
        let expected = "expected the resume_token of an earlier batch";
        position.map(Some).ok_or_else(|| Refusal::invalid("resume_token", expected))
    }
}

/// Up to `size` objects of `scope`, whose names sort after `after`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PageRequest {
    pub(crate) scope: Scope,
    pub(crate) after: String,
    pub(crate) size: usize,
}

impl PageRequest {
    pub(crate) fn first(scope: Scope, size: usize) -> Self {
        Self { after: scope.start().to_owned(), scope, size }
    }

    /// Reads the fields of a list request.
    pub(crate) fn read(parent: &str, page_size: i32, page_token: &str) -> Result<Self, Refusal> {
        let size = match usize::try_from(page_size) {
            Ok(0) => DEFAULT_PAGE_SIZE,
            Ok(size) => size.min(MAX_PAGE_SIZE),
            Err(_) => return Err(Refusal::invalid("page_size", "must not be negative")),
        };
        let mut page = Self::first(Scope::of_parent(parent)?, size);
        if !page_token.is_empty() {
            let expected = "expected the next_page_token of a list with the same parent";
            page.after = (URL_SAFE_NO_PAD.decode(page_token).ok())
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .filter(|name| page.scope.contains(name) && !name.contains('\0'))
                .ok_or_else(|| Refusal::invalid("page_token", expected))?;
        }
        Ok(page)
    }
}

/// The token of the page that follows the object called `name`.
pub(crate) fn page_token(name: &str) -> String {
    URL_SAFE_NO_PAD.encode(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resume_token_holds_any_nonce() {
        for nonce in [i64::MIN, -1, 0, i64::MAX] {
            let position = Position { sequence: 7, nonce };
            assert_eq!(Position::from_token(&position.token()), Ok(Some(position)));
        }
        for bad in ["7", &"z".repeat(32), &format!("0{}0", "é".repeat(15)), &"0".repeat(33)] {
            assert!(Position::from_token(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_page_size_has_a_default_and_a_ceiling() {
        let size = |asked| PageRequest::read("", asked, "").map(|page| page.size).ok();
        assert_eq!([0, 5, 5000, -1].map(size), [Some(100), Some(5), Some(1000), None]);
    }

    #[test]
    fn a_page_token_cannot_leave_its_parent() {
        let token = page_token("namespaces/a/workloads/x/revisions/x-0");
        assert!(PageRequest::read("namespaces/a/workloads/-", 0, &token).is_ok());
        assert!(PageRequest::read("namespaces/b/workloads/-", 0, &token).is_err());
    }
}
