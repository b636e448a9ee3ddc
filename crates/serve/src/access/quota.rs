//! A server-wide limit, such as on open streams, of which no one identity can take all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tonic::Status;

use super::caller::Caller;
use crate::{identity::Subject, sync::lock};

/// A fixed number of permits that callers share. Where callers are known, one identity gets half
/// of them at most.
#[derive(Clone, Debug)]
pub struct Quota(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    size: usize,
    what: &'static str,
    taken: Mutex<Taken>,
}

#[derive(Debug, Default)]
struct Taken {
    total: usize,
    by_name: HashMap<Subject, usize>,
}

/// One caller's permits in a [`Quota`], given back on drop.
#[derive(Debug)]
pub struct Permits {
    quota: Quota,
    holder: Option<Subject>,
    count: usize,
}

impl Quota {
    /// `what` names the permits in a refusal, in the plural.
    pub fn new(size: usize, what: &'static str) -> Self {
        Self(Arc::new(Shared { size, what, taken: Mutex::default() }))
    }

    /// `count` permits, or `RESOURCE_EXHAUSTED`.
    pub fn take(&self, caller: &Caller, count: usize) -> Result<Permits, Status> {
        self.take_as(caller.name().cloned(), count)
    }

    fn take_as(&self, holder: Option<Subject>, count: usize) -> Result<Permits, Status> {
        let mut permits = Permits { quota: self.clone(), holder, count: 0 };
        permits.resize(count)?;
        Ok(permits)
    }

    /// How many permits are held.
    pub fn taken(&self) -> usize {
        lock(&self.0.taken).total
    }
}

impl Permits {
    /// Holds `count` permits from now on. If that is refused, it keeps what it had.
    pub fn resize(&mut self, count: usize) -> Result<(), Status> {
        if count == self.count {
            return Ok(());
        }
        let Shared { size, what, taken } = &*self.quota.0;
        let mut taken = lock(taken);
        let total = taken.total - self.count + count;
        if total > *size {
            let message = format!("the server already has its limit of {size} {what}");
            return Err(Status::resource_exhausted(message));
        }
        if let Some(name) = &self.holder {
            match taken.by_name.get(name).unwrap_or(&0) - self.count + count {
                0 => _ = taken.by_name.remove(name),
                own if own <= size / 2 => _ = taken.by_name.insert(name.clone(), own),
                _ => {
                    let message = format!("one identity may have {} {what} at most", size / 2);
                    return Err(Status::resource_exhausted(message));
                }
            }
        }
        (taken.total, self.count) = (total, count);
        Ok(())
    }
}

impl Drop for Permits {
    fn drop(&mut self) {
        _ = self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_identity_leaves_half_to_the_others() {
        let quota = Quota::new(10, "seats");
        let take = |name: &str, count| quota.take_as(Some(Subject::User(name.into())), count);
        let mut greedy = take("greedy", 5).unwrap();
        assert!(take("greedy", 1).unwrap_err().message().contains("5 seats at most"));
        assert!(greedy.resize(6).is_err());

        let other = take("other", 5).unwrap();
        assert!(take("late", 1).unwrap_err().message().contains("limit of 10 seats"));
        greedy.resize(4).unwrap();
        assert_eq!(quota.taken(), 9);
        assert!(take("late", 1).is_ok());

        drop((greedy, other));
        assert!(lock(&quota.0.taken).by_name.is_empty());
        assert!(quota.take(&Caller::UNRESTRICTED, 10).is_ok());
    }
}
