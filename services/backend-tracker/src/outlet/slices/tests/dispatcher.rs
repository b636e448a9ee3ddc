//! Which Services get a worker, and what it is told.

use std::collections::HashSet;

use kube::runtime::watcher::Event;
use serde_json::json;

use super::objects::{parsed, service, slice, web};
use crate::outlet::slices::{
    dispatcher::Dispatcher, mailbox::SliceUpdate, service::Goal, wire::MANAGER,
};

#[test]
fn a_slice_without_a_service_gets_a_worker_only_once_the_services_are_listed() {
    let mut dispatcher = Dispatcher::default();
    dispatcher.handle_slice(Event::InitApply(parsed(slice("web-readyline-0", MANAGER))));
    dispatcher.handle_slice(Event::InitDone);
    let mut plain = service("default", "plain");
    plain["metadata"]["annotations"].take();
    dispatcher.handle_service(Event::InitApply(parsed(plain)));
    assert!(dispatcher.take_new_workers().is_empty());

    dispatcher.handle_service(Event::InitDone);
    let [(name, mailbox)] = &dispatcher.take_new_workers()[..] else { panic!("one worker") };
    let updates = mailbox.take();
    assert_eq!((name, updates.intent), (&web(), None));
    assert!(matches!(updates.slices["web-readyline-0"], SliceUpdate::Present(_)));
    dispatcher.handle_slice(Event::Delete(parsed(slice("web-readyline-0", MANAGER))));
    assert!(mailbox.is_closed());
}

#[test]
fn a_worker_hears_only_of_changes_and_of_what_a_new_list_lacks() {
    let (mut dispatcher, mut web) = (Dispatcher::default(), service("default", "web"));
    dispatcher.handle_service(Event::InitDone);
    dispatcher.handle_service(Event::Apply(parsed(&web)));
    dispatcher.handle_slice(Event::Apply(parsed(slice("web-readyline-0", MANAGER))));
    let (_, mailbox) = dispatcher.take_new_workers().remove(0);
    assert!(matches!(mailbox.take().intent.unwrap().goal, Goal::Publish(_)));

    web["status"] = json!({"conditions": [{"lastTransitionTime": "9999-12-31T23:59:59Z"}]});
    dispatcher.handle_service(Event::Apply(parsed(&web)));
    assert_eq!(mailbox.take().intent, None);
    web["spec"]["ports"] = "unreadable".into();
    dispatcher.handle_service(Event::Apply(parsed(&web)));
    assert!(matches!(mailbox.take().intent.unwrap().goal, Goal::Unknown(_)));

    [Event::Init, Event::InitDone].into_iter().for_each(|event| dispatcher.handle_service(event));
    assert_eq!(mailbox.take().intent.unwrap().goal, Goal::Withdraw);
    assert!(!mailbox.is_closed(), "it has a slice to delete");
    [Event::Init, Event::InitDone].into_iter().for_each(|event| dispatcher.handle_slice(event));
    assert_eq!(mailbox.take().listed, Some(HashSet::new()));
    assert!(mailbox.is_closed() && dispatcher.take_new_workers().is_empty());
}
