//! The Kubernetes objects that the tracker cannot read or serve. Each is logged once, listed by
//! `readyline status` for as long as it lasts, and counted in a metric.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use readyline_proto::v1::{
    ProblemReason, {self},
};
use readyline_serve::{escape, lock};

/// Bounds the memory of one row, whatever the object put in it.
const MESSAGE_CHARS: usize = 500;

/// Sorts by namespace first, as `status` lists them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectName {
    /// Empty for an object of the whole cluster.
    pub(crate) namespace: String,
    pub(crate) kind: &'static str,
    pub(crate) name: String,
}

type Rows = BTreeMap<ObjectName, (ProblemReason, String)>;

/// The problems that all reporters have now.
#[derive(Clone, Debug, Default)]
pub(crate) struct Problems(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    rows_by_reporter: BTreeMap<u64, Rows>,
    reporters_made: u64,
}

/// Reports at most one problem for each object. Its rows go when it is dropped.
#[derive(Debug)]
pub(crate) struct Reporter {
    problems: Problems,
    id: u64,
}

impl Problems {
    pub(crate) fn reporter(&self) -> Reporter {
        let mut state = lock(&self.0);
        state.reporters_made += 1;
        Reporter { problems: self.clone(), id: state.reporters_made }
    }

    /// The first `limit` problems in `namespace`, or anywhere, and how many there are in all.
    pub(crate) fn list(&self, namespace: Option<&str>, limit: usize) -> (Vec<v1::Problem>, usize) {
        let state = lock(&self.0);
        let is_asked = |object: &ObjectName| namespace.is_none_or(|own| own == object.namespace);
        let rows = state.rows_by_reporter.values().flatten();
        let mut rows: Vec<_> = rows.filter(|(object, _)| is_asked(object)).collect();
        rows.sort();
        let first = rows.iter().take(limit).map(|(object, (reason, message))| v1::Problem {
            kind: object.kind.to_owned(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            reason: (*reason).into(),
            message: message.clone(),
        });
        (first.collect(), rows.len())
    }

    pub(crate) fn count(&self, reason: ProblemReason) -> usize {
        let state = lock(&self.0);
        let rows = state.rows_by_reporter.values().flat_map(Rows::values);
        rows.filter(|(own, _)| *own == reason).count()
    }
}

impl Reporter {
    /// `message` says what is wrong and what follows from it. Returns whether that is news.
    pub(crate) fn report(&self, object: ObjectName, reason: ProblemReason, message: &str) -> bool {
        let row = (reason, message.chars().take(MESSAGE_CHARS).collect::<String>());
        let is_news =
            self.with_rows(|rows| rows.insert(object.clone(), row.clone())).as_ref() != Some(&row);
        if is_news {
            let ObjectName { namespace, kind, name } = &object;
            let slash = if namespace.is_empty() { "" } else { "/" };
            let line = format!("{kind} {namespace}{slash}{name}: {}", row.1);
            tracing::warn!("{}", escape::text(&line));
        }
        is_news
    }

    /// The object is mended, or gone.
    pub(crate) fn clear(&self, object: &ObjectName) {
        self.with_rows(|rows| rows.remove(object));
    }

    /// Clears the objects that a new list did not have.
    pub(crate) fn retain(&self, mut is_listed: impl FnMut(&ObjectName) -> bool) {
        self.with_rows(|rows| rows.retain(|object, _| is_listed(object)));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.with_rows(|rows| rows.is_empty())
    }

    fn with_rows<T>(&self, change: impl FnOnce(&mut Rows) -> T) -> T {
        change(lock(&self.problems.0).rows_by_reporter.entry(self.id).or_default())
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        lock(&self.problems.0).rows_by_reporter.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_is_news_once_and_lasts_until_it_is_cleared_or_its_reporter_ends() {
        let pod = |namespace: &str| ObjectName {
            namespace: namespace.into(),
            kind: "Pod",
            name: "a".into(),
        };
        let problems = Problems::default();
        let (one, other) = (problems.reporter(), problems.reporter());
        assert!(one.report(pod("shop"), ProblemReason::Unreadable, &"x".repeat(9000)));
        assert!(!one.report(pod("shop"), ProblemReason::Unreadable, &"x".repeat(9000)));
        assert!(other.report(pod("blog"), ProblemReason::Unreadable, "odd"));

        let (first, all) = problems.list(None, 1);
        assert_eq!((first[0].namespace.as_str(), first.len(), all), ("blog", 1, 2));
        assert_eq!(problems.list(Some("shop"), 9).0[0].message.len(), MESSAGE_CHARS);
        drop(other);
        assert_eq!(problems.count(ProblemReason::Unreadable), 1);
        one.clear(&pod("shop"));
        assert!(one.is_empty() && problems.list(None, 9).1 == 0);
    }
}
