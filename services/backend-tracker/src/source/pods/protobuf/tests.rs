//! What a real API server will not send on demand. A cluster test compares the two encodings.

use serde_json::json;

use super::*;
use crate::{
    kubernetes::{
        ApiError,
        protobuf::write::{envelope, field, integer, message},
    },
    source::pods::wire::{Encoding, Event},
};

fn http_probe(more: Vec<u8>) -> Vec<u8> {
    let port = message(2, &[integer(1, 1), integer(2, 0), field(3, "http")]);
    let header = message(5, &[field(1, "X-Empty"), field(2, "")]);
    let get = message(2, &[field(1, "/up"), port, field(3, ""), header.clone(), header, more]);
    [message(1, &[get]), integer(2, 0), integer(4, 5)].concat()
}

fn fields_of_pod(started: i64) -> Vec<Vec<u8>> {
    let variable = message(7, &[field(1, "KEY"), field(2, b"\xff")]);
    let container = message(2, &[field(1, "app"), variable, field(11, http_probe(vec![]))]);
    let running = message(2, &[message(2, &[message(1, &[integer(1, started)])])]);
    vec![
        message(1, &[field(1, "a"), field(5, "uid"), field(8, "")]),
        message(2, &[container]),
        message(
            3,
            &[
                message(2, &[field(1, "Ready"), field(2, "True"), field(6, b"caf\xc3")]),
                field(6, "10.0.0.1"),
                message(8, &[field(1, "app"), running]),
            ],
        ),
    ]
}

#[test]
fn a_probe_is_written_as_in_json_and_a_field_of_a_later_kubernetes_is_not_lost() {
    let header = json!({"name": "X-Empty", "value": ""});
    let get = json!({"path": "/up", "port": "http", "httpHeaders": [header, header]});
    let mut expected = json!({"httpGet": get, "periodSeconds": 5});
    assert_eq!(probe_as_json(&http_probe(vec![])), expected);
    expected["httpGet"]["protobufField7"] = true.into();
    assert_eq!(probe_as_json(&http_probe(integer(7, 0))), expected);

    let exec = message(1, &[message(1, &[field(1, "hunter2")])]);
    assert_eq!(probe_as_json(&exec), json!({"exec": {}}));
    assert_eq!(probe_as_json(&exec[..5]), json!({"unreadable": true}));
}

#[test]
fn invalid_text_costs_nothing_and_a_time_out_of_range_leaves_ready_and_the_address() {
    let bytes = fields_of_pod(1).concat();
    let whole = pod(&bytes).unwrap();
    assert_eq!((whole.unreadable, whole.metadata.creation_timestamp), (None, None));
    assert_eq!(whole.status.conditions[0].message, "caf\u{fffd}");

    for second in [i64::MIN, 253_402_300_799] {
        let bytes = fields_of_pod(second).concat();
        let part = pod(&bytes).unwrap();
        assert_eq!(part.unreadable.unwrap(), "status.containerStatuses[0].state.running.startedAt");
        assert_eq!(
            (&*part.status.pod_ip, &*part.status.conditions[0].status),
            ("10.0.0.1", "True")
        );
        assert!(part.status.container_statuses.is_empty());
    }
}

#[test]
fn only_a_whole_list_is_a_page() {
    let (metadata, item) =
        (message(1, &[field(2, "7"), field(3, "more")]), message(2, &fields_of_pod(1)));
    let two = envelope(&[metadata, item.clone(), item.clone()]);
    let (read, items) = page(&two).unwrap();
    assert_eq!((&*read.resource_version, &*read.r#continue, items.len()), ("7", "more", 2));
    assert!((0..two.len()).all(|end| page(&two[..end]).is_err()));
    assert!(page(&envelope(&[item])).is_err());
}

#[test]
fn damaged_bytes_give_a_pod_or_an_error() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut bytes = fields_of_pod(1).concat();
        let place = random.usize(..bytes.len());
        bytes[place] = random.u8(..);
        match pod(&bytes) {
            Ok(pod) => assert!(serde_json::to_string(&pod.spec.for_planner()).is_ok()),
            Err(Invalid) => refused += 1,
        }
    }
    assert!((1000..19_000).contains(&refused), "{refused}");
}

#[test]
fn an_error_in_a_watch_keeps_its_code_and_its_time_to_wait() {
    let status = envelope(&[field(3, "slow down"), message(5, &[integer(5, 7)]), integer(6, 429)]);
    let frame = [field(1, "ERROR"), message(2, &[field(1, status)])].concat();
    let Ok(Event::Error(error)) = Encoding::Protobuf.event(&frame) else { panic!("no error") };
    let error = ApiError::from(error);
    assert_eq!(error.to_string(), "the API server answered 429: slow down");
    assert_eq!(error.retry_after().unwrap().as_secs(), 7);
}
