//! What a server process does on a panic, and what it logs. Each test runs this test binary again,
//! as a program that starts as the servers do.

use std::{env, error::Error, process::Command, thread, time::Duration};

use clap::Parser;
use readyline_serve::{TelemetryOptions, catch_panic, run_main};
use serde_json::Value;

const CONTROLS: &str = "a\u{1b}[2J\u{9b}\u{7f}\u{202e}\nb";
const FORMATS: [&str; 2] = ["text", "json"];

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    telemetry: TelemetryOptions,
}

/// Runs `main` in a process of its own for each log format, and gives `check` the format, the exit
/// status and standard error. It must be called from the test's own thread, which has its name.
fn in_a_process(
    main: impl Future<Output = Result<(), Box<dyn Error>>>,
    check: impl Fn(&str, i32, &str),
) {
    if let Ok(format) = env::var("CHILD_LOG_FORMAT") {
        let flags = Flags::parse_from(["test", "--log-format", &format]);
        run_main("test", &flags.telemetry, main);
        return;
    }
    for format in FORMATS {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        let output = child.env_clear().env("CHILD_LOG_FORMAT", format).output().unwrap();
        check(format, output.status.code().unwrap(), &String::from_utf8(output.stderr).unwrap());
    }
}

/// Never looks at `_handle`. If the panic does not end the process, it ends later with status 0.
async fn ignore<T>(_handle: T) -> Result<(), Box<dyn Error>> {
    tokio::time::sleep(Duration::from_secs(30)).await;
    Ok(())
}

fn assert_ended_by_panic(format: &str, status: i32, log: &str) {
    assert_eq!((status, log.lines().count()), (101, 1), "{log}");
    assert!(
        log.contains("stopping, because a task panicked at") && log.contains(": broken"),
        "{log}"
    );
    assert_eq!(serde_json::from_str::<Value>(log).is_ok(), format == "json", "{log}");
}

#[test]
fn a_task_that_panics_ends_the_process() {
    let main = async { ignore(tokio::spawn(async { panic!("broken") })).await };
    in_a_process(main, assert_ended_by_panic);
}

#[test]
fn a_thread_that_panics_ends_the_process() {
    in_a_process(async { ignore(thread::spawn(|| panic!("broken"))).await }, assert_ended_by_panic);
}

#[test]
fn a_caught_panic_is_logged_and_the_next_one_still_ends_the_process() {
    let main = async {
        let work = tokio::task::spawn_blocking(|| {
            let caught = catch_panic(|| panic!("first"));
            panic!("second, after {caught:?}")
        });
        ignore(work).await
    };
    in_a_process(main, |_, status, log| {
        let [first, second] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
        assert!(first.contains(": first") && !first.contains("stopping"), "{log}");
        assert!(second.contains(": second, after None") && second.contains("stopping"), "{log}");
        assert_eq!(status, 101);
    });
}

#[test]
fn the_log_and_the_last_error_hold_no_raw_control_character() {
    let main = async {
        let _span = tracing::info_span!("call", name = %CONTROLS).entered();
        tracing::warn!("{CONTROLS}");
        tracing::warn!(field = %CONTROLS, "in a field");
        catch_panic(|| panic!("{CONTROLS}"));
        Err(CONTROLS.into())
    };
    in_a_process(main, |format, _, log| {
        assert_eq!(log.lines().filter(|line| line.contains("[2J")).count(), 4, "{log}");
        assert_eq!(log.lines().count(), 4, "{log}");
        assert!(!log.contains(['\u{1b}', '\u{9b}', '\u{7f}', '\u{202e}']), "{log:?}");
        if format == "json" {
            let first: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
            assert_eq!(first["message"], CONTROLS);
        }
    });
}
